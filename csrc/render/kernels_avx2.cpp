// Only the functions marked AVX2 use it, so one build runs on every x86-64 processor.
#include "render/kernels.h"

#if defined(__x86_64__)
#include <algorithm>
#include <cmath>

#include "base/targets.h"
#include "render/plain_passes.h"

#define AVX2 __attribute__((target("avx2,fma")))

namespace fastload {
namespace {

AVX2 inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
AVX2 inline __m128i load_half(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
AVX2 inline __m256i load_halves(const void* low, const void* high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load_half(low)), load_half(high), 1);
}
AVX2 inline void store(void* to, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}
AVX2 inline __m256i both_halves(__m128i value) { return _mm256_broadcastsi128_si256(value); }

// Each sum has FixedTaps::kHighPrecision bits after the point.
AVX2 inline __m256i to_levels(const __m256i (&sums)[4]) {
  const __m256i unit = _mm256_set1_epi16(1 << (15 - FixedTaps::kHighPrecision));
  return _mm256_packus_epi16(_mm256_mulhrs_epi16(_mm256_packs_epi32(sums[0], sums[1]), unit),
                             _mm256_mulhrs_epi16(_mm256_packs_epi32(sums[2], sums[3]), unit));
}

// Eight outputs at a time. Outputs j and j + 4 share a vector, which to_levels() puts in order.
// Each pair of taps has a vector of low weights, and then one of high weights.
AVX2 void arrange(const FixedTaps& taps, ArrangedTaps& arranged) {
  const int outputs = static_cast<int>(taps.first.size()), pairs = taps.count / 2;
  const int padded = (outputs + 7) / 8 * 8;
  arranged.taps = &taps;
  arranged.offsets.resize(padded);
  arranged.weights.resize(static_cast<size_t>(padded) * pairs * 8);
  const auto real = [&](int output) { return std::min(output, outputs - 1); };
  for (int x = 0; x < padded; ++x) arranged.offsets[x] = taps.first[real(x)] * kLanes;
  int32_t* weights = arranged.weights.data();
  for (int x = 0; x < padded; x += 8) {
    for (int j = 0; j < 4; ++j) {
      for (int pair = 0; pair < pairs; ++pair, weights += 16) {
        for (int half = 0; half < 2; ++half) {
          const size_t tap = static_cast<size_t>(real(x + j + 4 * half)) * taps.count + 2 * pair;
          std::fill_n(weights + 4 * half, 4, taps.low_pair(tap));
          std::fill_n(weights + 8 + 4 * half, 4, taps.high_pair(tap));
        }
      }
    }
  }
}

// kPairs is the number of pairs of taps, or 0 where that is known only at run time.
template <int kPairs, int kRows>
AVX2 inline void horizontal_rows(const Image& in, const ArrangedTaps& taps, const Image& out,
                                 int y) {
  const int pairs = kPairs ? kPairs : taps.taps->count / 2, width = out.size.width;
  // Each picks two neighbouring pixels and widens them to r0 r1 g0 g1 b0 b1 0 0.
  const __m256i near =
      both_halves(_mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, -1, -1, -1, -1));
  const __m256i far =
      both_halves(_mm_setr_epi8(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, -1, -1, -1, -1));
  const uint8_t* sources[kRows];
  uint8_t* targets[kRows];
  for (int r = 0; r < kRows; ++r) {
    sources[r] = in.row(y + r);
    targets[r] = out.row(y + r);
  }
  const int32_t *offsets = taps.offsets.data(), *weights = taps.weights.data();
  for (int x = 0; x < width; x += 8) {
    __m256i sums[kRows][4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j, weights += 16 * pairs) {
      const ptrdiff_t left = offsets[x + j], right = offsets[x + j + 4];
      __m256i lows[kRows] = {}, highs[kRows] = {};
      for (int pair = 0; pair < pairs; pair += 2) {
        for (int r = 0; r < kRows; ++r) {
          const uint8_t* row = sources[r] + pair * 2 * kLanes;
          const __m256i pixels = load_halves(row + left, row + right);
          for (int i = 0; i < 2 && pair + i < pairs; ++i) {
            const __m256i levels = _mm256_shuffle_epi8(pixels, i ? far : near);
            const int32_t* both = weights + 16 * (pair + i);
            lows[r] = _mm256_add_epi32(lows[r], _mm256_madd_epi16(levels, load(both)));
            highs[r] = _mm256_add_epi32(highs[r], _mm256_madd_epi16(levels, load(both + 8)));
          }
        }
      }
      for (int r = 0; r < kRows; ++r) {
        sums[r][j] = _mm256_add_epi32(highs[r], _mm256_srai_epi32(lows[r], FixedTaps::kLowBits));
      }
    }
    for (int r = 0; r < kRows; ++r) store(targets[r] + x * kLanes, to_levels(sums[r]));
  }
}

template <int kPairs>
AVX2 void horizontal(const Image& in, const ArrangedTaps& taps, const Image& out) {
  int y = 0;
  for (; y + 2 <= out.size.height; y += 2) horizontal_rows<kPairs, 2>(in, taps, out, y);
  if (y < out.size.height) horizontal_rows<kPairs, 1>(in, taps, out, y);
}

AVX2 void resample_horizontal(const Image& in, const ArrangedTaps& taps, const Image& out) {
  static constexpr decltype(&horizontal<0>) kByPairs[] = {
      horizontal<0>, horizontal<1>, horizontal<2>, horizontal<3>, horizontal<4>};
  const int pairs = taps.taps->count / 2;
  kByPairs[pairs <= 4 ? pairs : 0](in, taps, out);
}

// Eight pixels of kBytes each, with a lane for each.
template <int kBytes>
AVX2 inline __m256i load_pixels(const uint8_t* from) {
  if (kBytes == kLanes) return load(from);
  const __m256i spread = _mm256_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1,  //
                                          4, 5, 6, -1, 7, 8, 9, -1, 10, 11, 12, -1, 13, 14, 15, -1);
  return _mm256_shuffle_epi8(load_halves(from, from + 8), spread);
}

AVX2 void expand(const uint8_t* rgb, int count, uint8_t* pixels) {
  int x = 0;
  for (; x + 8 <= count; x += 8) store(pixels + x * kLanes, load_pixels<3>(rgb + x * 3));
  if (x < count) portable_kernels().expand(rgb + x * 3, count - x, pixels + x * kLanes);
}

// The eight pixels that become outputs x to x + 7.
template <int kBytes>
AVX2 inline __m256i load_eight(const uint8_t* pixels, int count, bool mirror, int x) {
  if (!mirror) return load_pixels<kBytes>(pixels + x * kBytes);
  return _mm256_permutevar8x32_epi32(load_pixels<kBytes>(pixels + (count - 8 - x) * kBytes),
                                     _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}

template <int kBytes>
AVX2 inline void split_row(const uint8_t* pixels, int count, bool mirror, uint8_t* planes,
                           size_t plane_size) {
  const __m256i by_channel =
      both_halves(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  int x = 0;
  for (; x + 32 <= count; x += 32) {
    __m256i v[4];
    for (int j = 0; j < 4; ++j) {
      v[j] = _mm256_shuffle_epi8(load_eight<kBytes>(pixels, count, mirror, x + 8 * j), by_channel);
    }
    const __m256i rg01 = _mm256_unpacklo_epi32(v[0], v[1]),
                  rg23 = _mm256_unpacklo_epi32(v[2], v[3]);
    const __m256i b01 = _mm256_unpackhi_epi32(v[0], v[1]), b23 = _mm256_unpackhi_epi32(v[2], v[3]);
    const __m256i channels[3] = {_mm256_unpacklo_epi64(rg01, rg23),
                                 _mm256_unpackhi_epi64(rg01, rg23),
                                 _mm256_unpacklo_epi64(b01, b23)};
    for (int c = 0; c < 3; ++c) {
      store(planes + c * plane_size + x, _mm256_permutevar8x32_epi32(channels[c], in_order));
    }
  }
  if (x == count) return;
  plain_split<kBytes>(pixels + (mirror ? 0 : x * kBytes), count - x, mirror, planes + x,
                      plane_size);
}

template <int kBytes>
AVX2 inline void pack_row(const uint8_t* pixels, int count, bool mirror, uint8_t* rgb) {
  const __m256i squeeze =
      both_halves(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  const __m256i together = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7);
  int x = 0;
  for (; x + 8 <= count; x += 8) {
    const __m256i packed = _mm256_permutevar8x32_epi32(
        _mm256_shuffle_epi8(load_eight<kBytes>(pixels, count, mirror, x), squeeze), together);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(rgb + x * 3), _mm256_castsi256_si128(packed));
    store_8(rgb + x * 3 + 16, _mm256_extracti128_si256(packed, 1));
  }
  if (x == count) return;
  plain_pack<kBytes>(pixels + (mirror ? 0 : x * kBytes), count - x, mirror, rgb + x * 3);
}

AVX2 void split(const Image& image, bool mirror, uint8_t* planes) {
  const Image in = image;  // A copy, which the stores below cannot be taken to change.
  const size_t area = in.size.area();
  for (int y = 0; y < in.size.height; ++y, planes += in.size.width) {
    if (in.packed) {
      split_row<3>(in.row(y), in.size.width, mirror, planes, area);
    } else {
      split_row<kLanes>(in.row(y), in.size.width, mirror, planes, area);
    }
  }
}

AVX2 void pack(const Image& in, bool mirror, uint8_t* rgb) {
  for (int y = 0; y < in.size.height; ++y, rgb += size_t{3} * in.size.width) {
    (in.packed ? pack_row<3> : pack_row<kLanes>)(in.row(y), in.size.width, mirror, rgb);
  }
}

AVX2 void evaluate(const uint8_t* levels, size_t count, const Formula& formula, bool bypass_cache,
                   float* out) {
  const __m256 high = _mm256_set1_ps(formula.high), low = _mm256_set1_ps(formula.low);
  // Only an aligned vector can bypass the cache, and images of odd sizes have planes that are not.
  const size_t head = -reinterpret_cast<uintptr_t>(out) % 32 / sizeof(float);
  const bool is_one_channel =
      std::equal(formula.mean, formula.mean + 2, formula.mean + 1) &&
      std::equal(formula.deviation, formula.deviation + 2, formula.deviation + 1);
  if (bypass_cache && head && head < count && is_one_channel) {
    evaluate(levels, head, formula, false, out);
    return evaluate(levels + head, count - head, formula, true, out + head);
  }
  const bool stream = bypass_cache && !head;
  const bool multiplies = formula.multiplies;
  size_t i = 0;
  for (int phase = 0; i + 8 <= count; i += 8, phase = phase == 16 ? 0 : phase + 8) {
    const __m256 level = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(load_8(levels + i)));
    const __m256 unit = _mm256_fmadd_ps(level, high, _mm256_mul_ps(level, low));
    const __m256 centred = unit - _mm256_loadu_ps(formula.mean + phase);
    const __m256 deviation = _mm256_loadu_ps(formula.deviation + phase);
    const __m256 value = multiplies ? centred * deviation : centred / deviation;
    if (stream) {
      _mm256_stream_ps(out + i, value);
    } else {
      _mm256_storeu_ps(out + i, value);
    }
  }
  for (; i < count; ++i) {
    const float level = levels[i], unit = std::fma(level, formula.high, level * formula.low);
    const float centred = unit - formula.mean[i % 3], deviation = formula.deviation[i % 3];
    out[i] = multiplies ? centred * deviation : centred / deviation;
  }
}

void fence() { _mm_sfence(); }

}  // namespace

const Kernels& avx2_kernels() {
  static const Kernels kernels{"avx2",
                               arrange,
                               resample_horizontal,
                               resample_pixels_vertical<kAvx2PlaneKernels>,
                               expand,
                               split,
                               pack,
                               evaluate,
                               fence,
                               sample_warp_avx2,
                               &kAvx2PixelKernels,
                               &kAvx2Decoder,
                               &kAvx2PlaneKernels};
  return kernels;
}

}  // namespace fastload

#endif
