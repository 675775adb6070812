// Resizing and HSV in OpenCV's arithmetic. See pixel_passes.h.
#pragma once

#include "render/colour_passes.h"

namespace fastload {
namespace {

// Sums have 11 bits of fraction, and this many are dropped to fit them into 16 bits.
constexpr int dropped_bits(int taps) { return taps == 2 ? 4 : 6; }

template <int kTaps>
void horizontal_with(const uint8_t* row, const int32_t* firsts, const int16_t* weights, int count,
                     int16_t* __restrict sums) {
#if FASTLOAD_WIDTH == 8
  // Each half of a vector gets the pairs of pixels of two outputs. These take one pair apart.
  const __m256i even = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
  const __m256i odd = _mm256_add_epi16(even, _mm256_set1_epi16(8));
  const __m256i even_weights = _mm256_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2);
  const __m256i odd_weights = _mm256_setr_epi32(1, 1, 1, 1, 3, 3, 3, 3);
  for (int x = 0; x < count; x += 4) {
    __m256i low = _mm256_set1_epi32(kTaps == 2 ? 0 : 32), high = low;
    for (int pair = 0; pair < kTaps / 2; ++pair) {
      const auto pixels_of = [&](int i) {
        return _mm256_broadcastq_epi64(load_8(row + (firsts[x + i] + 2 * pair) * kLanes));
      };
      const __m256i pixels =
          _mm256_blend_epi32(_mm256_blend_epi32(pixels_of(0), pixels_of(1), 0x0c),
                             _mm256_blend_epi32(pixels_of(2), pixels_of(3), 0xc0), 0xf0);
      const __m256i shares = _mm256_castsi128_si256(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(weights + 2 * (pair * count + x))));
      low = _mm256_add_epi32(low,
                             _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, even),
                                               _mm256_permutevar8x32_epi32(shares, even_weights)));
      high = _mm256_add_epi32(high,
                              _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, odd),
                                                _mm256_permutevar8x32_epi32(shares, odd_weights)));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums + x * kLanes),
                        _mm256_packs_epi32(_mm256_srai_epi32(low, dropped_bits(kTaps)),
                                           _mm256_srai_epi32(high, dropped_bits(kTaps))));
  }
#else
  for (int x = 0; x < count; ++x) {
    for (int c = 0; c < kLanes; ++c) {
      int sum = kTaps == 2 ? 0 : 32;
      for (int k = 0; k < kTaps; ++k) {
        sum += row[(firsts[x] + k) * kLanes + c] * weights[2 * (k / 2 * count + x) + k % 2];
      }
      sums[x * kLanes + c] = static_cast<int16_t>(sum >> dropped_bits(kTaps));
    }
  }
#endif
}

void taps_horizontal(const uint8_t* row, const int32_t* firsts, const int16_t* weights, int taps,
                     int count, int16_t* sums) {
  (taps == 2 ? horizontal_with<2> : horizontal_with<4>)(row, firsts, weights, count, sums);
}

void taps_vertical(const int16_t* const* rows, const int16_t* weights, int taps, int count,
                   uint8_t* __restrict levels) {
  const int16_t *a = rows[0], *b = rows[1], of_a = weights[0], of_b = weights[1];
  if (taps == 2) {
    for (int i = 0; i < count; ++i) {
      const int16_t first = (a[i] * of_a) >> 16, second = (b[i] * of_b) >> 16;
      levels[i] = static_cast<uint8_t>(static_cast<int16_t>(first + second + 2) >> 2);
    }
    return;
  }
  const int16_t *c = rows[2], *d = rows[3], of_c = weights[2], of_d = weights[3];
  for (int i = 0; i < count; ++i) {
    const int level = (a[i] * of_a + b[i] * of_b + c[i] * of_c + d[i] * of_d + (1 << 15)) >> 16;
    levels[i] = static_cast<uint8_t>(level < 0 ? 0 : level > 255 ? 255 : level);
  }
}

// Through OpenCV's bytes, whose hue counts 180 to a turn. Grey stays grey.
void shift_hsv(const Image& in, const std::array<int, 3>& shifts, const Image& out) {
  const int hue_shift = shifts[0], saturation_shift = shifts[1], value_shift = shifts[2];
  map_pixels(in, out, [=](const Rgb& pixels) {
    const Floats r = pixels.c[0], g = pixels.c[1], b = pixels.c[2], one = Floats{} + 1.0f;
    const Floats high = most(r, most(g, b)), range = high - least(r, least(g, b));
    const Floats sixths = r == high ? g - b : g == high ? b - r + 2 * range : r - g + 4 * range;
    const auto scaled = [&](Floats level, float whole, Floats divisor) {
      return to_ints(level * rounded(whole * 4096 / most(divisor, one)) + 2048.0f) >> 12;
    };
    Ints hue = scaled(sixths, 30, range) + hue_shift, saturation = scaled(range, 255, high);
    hue += (hue < 0) & 180;
    hue -= (hue >= 180) & 180;
    saturation = clamped(saturation + saturation_shift, 0, 255) & (saturation > 0);
    const Floats value = clamped(high + float(value_shift), 0.0f, 255.0f);
    const Floats depth = value * to_floats(saturation) * (1.0f / 255);
    const auto channel = [&](int start) {
      Ints place = hue + start;
      place -= (place >= 180) & 180;
      const Floats fall = to_floats(clamped(least(place, 120 - place), 0, 30)) * (1.0f / 30);
      return value - depth * fall + 1e-4f;  // It is truncated, as in OpenCV's vector code.
    };
    return Rgb{{channel(150), channel(90), channel(30)}};
  });
}

}  // namespace
}  // namespace fastload
