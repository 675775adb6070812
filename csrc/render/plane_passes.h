// The kernels of plane_kernels.h. See base/vectors.h.
#pragma once

#include "base/vectors.h"

namespace fastload {
namespace {

// Each 128 bits of a vector serve four outputs, out of 16 bytes that hold four taps of each. A
// vector of outputs has two shuffles in PlaneTaps::vectors, and then the low and the high weights
// of each pair of taps.
constexpr int kGroups = kVectorInts / 4, kShuffles = 2;

#if FASTLOAD_VECTOR_BYTES == 64
// The groups' bytes are dealt out of one load, four at a time.
constexpr bool kOneLoad = true;

FASTLOAD_INLINE Vector load_groups(const uint8_t* row, const int* starts, Vector deal) {
  return permute(load(row + starts[0]), deal);
}

// to_levels() has left four outputs of each row in each 128 bits.
FASTLOAD_INLINE void store_rows(Vector levels, uint8_t* const (&rows)[4], int x) {
  levels = permute(levels, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  const auto at = [&](int row) { return reinterpret_cast<__m128i*>(rows[row] + x); };
  _mm_storeu_si128(at(0), _mm512_castsi512_si128(levels));
  _mm_storeu_si128(at(1), _mm512_extracti32x4_epi32(levels, 1));
  _mm_storeu_si128(at(2), _mm512_extracti32x4_epi32(levels, 2));
  _mm_storeu_si128(at(3), _mm512_extracti32x4_epi32(levels, 3));
}

// The upper 16 bits of each lane of the two, in turn.
FASTLOAD_INLINE Vector upper_words(Vector even, Vector odd) {
  const Vector upper = repeat(_mm_setr_epi16(0x302, 0, 0x706, 0, 0xb0a, 0, 0xf0e, 0));
  return _mm512_mask_shuffle_epi8(odd, 0x3333333333333333, even, upper);
}
#else
constexpr bool kOneLoad = false;

FASTLOAD_INLINE Vector upper_words(Vector even, Vector odd) {
  return _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xaa);
}

FASTLOAD_INLINE Vector load_groups(const uint8_t* row, const int* starts, Vector) {
  return _mm256_set_m128i(load_16(row + starts[1]), load_16(row + starts[0]));
}

FASTLOAD_INLINE void store_rows(Vector levels, uint8_t* const (&rows)[4], int x) {
  levels = permute(levels, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  const __m128i halves[2] = {_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1)};
  FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
    store_8(rows[2 * i] + x, halves[i]);
    _mm_storeh_pi(reinterpret_cast<__m64*>(rows[2 * i + 1] + x), _mm_castsi128_ps(halves[i]));
  }
}
#endif

// Rounds and clamps two vectors of 16-bit sums with FixedTaps::kHighPrecision bits after the point.
FASTLOAD_INLINE Vector to_levels(Vector first, Vector second) {
  const Vector unit = words(1 << (15 - FixedTaps::kHighPrecision));
  return SIMD(packus_epi16)(SIMD(mulhrs_epi16)(first, unit), SIMD(mulhrs_epi16)(second, unit));
}

bool arrange(const FixedTaps& taps, bool mirror, PlaneTaps& arranged) {
  constexpr int kStartStep = kOneLoad ? 4 : 1;
  const int outputs = taps.first.size(), pairs = taps.count / 2;
  const int vectors = (outputs - 1) / kVectorInts + 1, reach = std::min(taps.count, 4);
  arranged.pairs = pairs;
  arranged.starts.resize(vectors * kGroups);
  arranged.vectors.resize(size_t(vectors) * (kShuffles + 2 * pairs) * kVectorInts);
  const auto source = [&](int x) {
    return mirror ? std::max(outputs - 1 - x, 0) : std::min(x, outputs - 1);
  };
  const auto lowest = [&](int x, int count) {
    return taps.first[source(x + mirror * (count - 1))];
  };
  int32_t* out = arranged.vectors.data();
  for (int x = 0; x < outputs; x += kVectorInts, out += (kShuffles + 2 * pairs) * kVectorInts) {
    const int base = lowest(x, kVectorInts);
    for (int i = 0; i < kVectorInts; ++i) {
      const int steps = (lowest(x + i / 4 * 4, 4) - base) / kStartStep, output = source(x + i);
      const int start = base + steps * kStartStep, at = taps.first[output] - start;
      if (at + reach > 16 || (kOneLoad && start + at + reach > base + kVectorBytes)) {
        return false;
      }
      arranged.starts[(x + i) / 4] = kOneLoad ? base : start;
      out[i] = steps + i % 4;
      out[kVectorInts + i] = static_cast<int32_t>(0x80008000 | (at + 1) << 16 | at);
      for (int pair = 0; pair < pairs; ++pair) {
        const size_t tap = size_t(output) * taps.count + 2 * pair;
        out[(kShuffles + 2 * pair) * kVectorInts + i] = taps.low_pair(tap);
        out[(kShuffles + 2 * pair + 1) * kVectorInts + i] = taps.high_pair(tap);
      }
    }
  }
  return true;
}

// kPairs is the number of pairs of taps, or 0 where that is known only at run time.
template <int kPairs>
FASTLOAD_INLINE void horizontal_rows(const uint8_t* const (&from)[4], const PlaneTaps& taps,
                                     uint8_t* const (&to)[4], int width) {
  const int pairs = kPairs ? kPairs : taps.pairs;
  const int32_t *starts = taps.starts.data(), *vectors = taps.vectors.data();
  for (int x = 0; x < width; x += kVectorInts, starts += kGroups) {
    const Vector deal = load(vectors), near = load(vectors + kVectorInts);
    const Vector far = SIMD(add_epi16)(near, words(2));
    vectors += kShuffles * kVectorInts;
    Vector lows[4] = {}, sums[4] = {};
    FASTLOAD_UNROLL for (int pair = 0; pair < pairs; pair += 2) {
      FASTLOAD_UNROLL for (int r = 0; r < 4; ++r) {
        const Vector bytes = load_groups(from[r] + 2 * pair, starts, deal);
        FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
          if (pair + i == pairs) break;
          const Vector levels = SIMD(shuffle_epi8)(bytes, i ? far : near);
          const int32_t* weights = vectors + 2 * (pair + i) * kVectorInts;
          lows[r] = add_products(lows[r], levels, load(weights));
          sums[r] = add_products(sums[r], levels, load(weights + kVectorInts));
        }
      }
    }
    vectors += 2 * pairs * kVectorInts;
    FASTLOAD_UNROLL for (int r = 0; r < 4; ++r) {
      sums[r] = add(sums[r], SIMD(srai_epi32)(lows[r], FixedTaps::kLowBits));
    }
    store_rows(to_levels(SIMD(packs_epi32)(sums[0], sums[1]), SIMD(packs_epi32)(sums[2], sums[3])),
               to, x);
  }
}

template <int kPairs>
void horizontal_by(const Planes& in, const PlaneTaps& taps, const Planes& out) {
  for (int c = 0; c < in.count(); ++c) {
    for (int y = 0; y < out.size.height; y += 4) {
      const uint8_t* from[4];
      uint8_t* to[4];
      FASTLOAD_UNROLL for (int r = 0; r < 4; ++r) {
        from[r] = in.row(c, std::min(y + r, out.size.height - 1));
        to[r] = out.row(c, std::min(y + r, out.size.height - 1));
      }
      horizontal_rows<kPairs>(from, taps, to, out.size.width);
    }
  }
}

void horizontal(const Planes& in, const PlaneTaps& taps, const Planes& out) {
  static constexpr decltype(&horizontal) kByPairs[] = {
      horizontal_by<0>, horizontal_by<1>, horizontal_by<2>, horizontal_by<3>, horizontal_by<4>};
  kByPairs[taps.pairs <= 4 ? taps.pairs : 0](in, taps, out);
}

// Row y of each plane, from the rows that start at `top`. The high weights stay bytes here, so
// their products take half as many instructions as the low weights' do.
template <int kPairs>
FASTLOAD_INLINE void vertical_row(const Planes& in, int top, const int16_t* low_weights,
                                  const int8_t* high_weights, int any_pairs, const Planes& out,
                                  int y) {
  const int pairs = kPairs ? kPairs : any_pairs;
  // The tap that makes the count even has no weight, and may have no row either.
  const ptrdiff_t last_stride = top + 2 * pairs > in.size.height ? 0 : in.stride;
  const auto weights_of = [=](int pair, Vector& low, Vector& high) {
    int32_t two_lows;
    int16_t two_highs;
    std::memcpy(&two_lows, low_weights + 2 * pair, sizeof two_lows);
    std::memcpy(&two_highs, high_weights + 2 * pair, sizeof two_highs);
    low = ints(two_lows);
    high = words(two_highs);
  };
  Vector low[kPairs + 1], high[kPairs + 1];
  FASTLOAD_UNROLL for (int pair = 0; pair < kPairs; ++pair) weights_of(pair, low[pair], high[pair]);
  // These widen the even and the odd pairs of bytes.
  const Vector evens = repeat(_mm_setr_epi16(-256, -255, -252, -251, -248, -247, -244, -243));
  const Vector odds = SIMD(add_epi16)(evens, words(2));
  for (int c = 0; c < in.count(); ++c) {
    const uint8_t* from = in.row(c, top);
    uint8_t* to = out.row(c, y);
    for (int x = 0; x < out.size.width; x += kVectorBytes) {
      Vector even_lows[2] = {}, odd_lows[2] = {}, sums[2] = {};
      FASTLOAD_UNROLL for (int pair = 0; pair < pairs; ++pair) {
        const int slot = kPairs ? pair : 0;
        if (!kPairs) weights_of(pair, low[slot], high[slot]);
        const uint8_t* upper = from + 2 * pair * in.stride + x;
        const Vector a = load(upper),
                     b = load(upper + (pair + 1 < pairs ? in.stride : last_stride));
        const Vector mixed[2] = {SIMD(unpacklo_epi8)(a, b), SIMD(unpackhi_epi8)(a, b)};
        FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
          even_lows[i] = add_products(even_lows[i], SIMD(shuffle_epi8)(mixed[i], evens), low[slot]);
          odd_lows[i] = add_products(odd_lows[i], SIMD(shuffle_epi8)(mixed[i], odds), low[slot]);
          sums[i] = SIMD(add_epi16)(sums[i], SIMD(maddubs_epi16)(mixed[i], high[slot]));
        }
      }
      FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
        sums[i] = SIMD(add_epi16)(sums[i], upper_words(even_lows[i], odd_lows[i]));
      }
      store(to + x, to_levels(sums[0], sums[1]));
    }
  }
}

void vertical(const Planes& shared_in, const FixedTaps& taps, int first, const Planes& shared_out) {
  const Planes in = shared_in, out = shared_out;  // Which the stores cannot be taken to change.
  for (int y = 0; y < out.size.height; ++y) {
    // Most rows have fewer taps than the one with the most.
    size_t tap = size_t(first + y) * taps.count, end = tap + taps.count;
    while (end > tap + 2 && !(taps.weights[end - 1] | taps.weights[end - 2])) end -= 2;
    const int top = taps.first[first + y], pairs = (end - tap) / 2;
    const int16_t* lows = &taps.lows[tap];
    const int8_t* highs = &taps.highs[tap];
    switch (pairs) {
      case 1:
        vertical_row<1>(in, top, lows, highs, pairs, out, y);
        break;
      case 2:
        vertical_row<2>(in, top, lows, highs, pairs, out, y);
        break;
      case 3:
        vertical_row<3>(in, top, lows, highs, pairs, out, y);
        break;
      case 4:
        vertical_row<4>(in, top, lows, highs, pairs, out, y);
        break;
      default:
        vertical_row<0>(in, top, lows, highs, pairs, out, y);
    }
  }
}

}  // namespace
}  // namespace fastload
