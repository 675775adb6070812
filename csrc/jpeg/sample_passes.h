// From coefficients to pixels in vector code, with libjpeg's very results. See base/vectors.h.
#pragma once

#include "base/vectors.h"

namespace fastload {
namespace {

// A pass multiplies pairs of inputs: 0 with 4, 2 with 6, 1 with 3, and 5 with 7. Coefficients are
// stored in those pairs, both ways, which saves most of the shuffles.
constexpr int kRanks[8] = {0, 4, 2, 5, 1, 6, 3, 7};
constexpr BlockOrder kInPairs =
    block_order([](int x, int y) { return kRanks[y] / 2 * 16 + kRanks[x] * 2 + kRanks[y] % 2; });

template <int kShift, int kAdded>
FASTLOAD_INLINE void transform(const Vector (&pairs)[4], Vector (&out)[8]) {
  const Vector bias = ints((2 * kAdded + 1) << (kShift - 1));
  FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
    const auto& weights = kIdctEven[i];
    const Vector outer = add_products(bias, pairs[0], word_pairs(weights[0], weights[2]));
    const Vector inner = SIMD(madd_epi16)(pairs[1], word_pairs(weights[1], weights[3]));
    FASTLOAD_UNROLL for (const int k : {i, 3 - i}) {
      const Vector even = k == i ? add(outer, inner) : subtract(outer, inner);
      const Vector odd =
          add_products(SIMD(madd_epi16)(pairs[2], word_pairs(kIdctOdd[k][0], kIdctOdd[k][1])),
                       pairs[3], word_pairs(kIdctOdd[k][2], kIdctOdd[k][3]));
      out[k] = SIMD(srai_epi32)(add(even, odd), kShift);
      out[7 - k] = SIMD(srai_epi32)(subtract(even, odd), kShift);
    }
  }
}

FASTLOAD_INLINE __m256i load_32(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

// A block takes 256 bits of each vector.
#if FASTLOAD_VECTOR_BYTES == 64
FASTLOAD_INLINE Vector load_blocks(const int16_t* first, ptrdiff_t to_second) {
  return join(load_32(first), load_32(first + to_second));
}

// From rows that are packed two to a vector, the four pairs of inputs of all eight rows.
FASTLOAD_INLINE void transpose(const Vector (&rows)[4], Vector (&pairs)[4]) {
  const Vector even = _mm512_setr_epi32(0, 2, 16, 18, 1, 3, 17, 19, 8, 10, 24, 26, 9, 11, 25, 27);
  const Vector lows = _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13);
  FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
    const Vector top = _mm512_permutex2var_epi32(rows[0], add(even, ints(4 * i)), rows[1]);
    const Vector bottom = _mm512_permutex2var_epi32(rows[2], add(even, ints(4 * i)), rows[3]);
    pairs[2 * i] = _mm512_permutex2var_epi64(top, lows, bottom);
    pairs[2 * i + 1] = _mm512_permutex2var_epi64(top, lows + _mm512_set1_epi64(2), bottom);
  }
}

// `left` and `right` have four samples of each row.
FASTLOAD_INLINE void store_blocks(Vector left, Vector right, uint8_t* out, ptrdiff_t stride) {
  const Vector by_row = _mm512_setr_epi32(0, 16, 8, 24, 1, 17, 9, 25, 2, 18, 10, 26, 3, 19, 11, 27);
  FASTLOAD_UNROLL for (int y = 0; y < 8; y += 4) {
    const Vector rows = _mm512_permutex2var_epi32(left, add(by_row, ints(y)), right);
    const auto at = [&](int row) { return reinterpret_cast<__m128i*>(out + (y + row) * stride); };
    _mm_storeu_si128(at(0), _mm512_castsi512_si128(rows));
    _mm_storeu_si128(at(1), _mm512_extracti32x4_epi32(rows, 1));
    _mm_storeu_si128(at(2), _mm512_extracti32x4_epi32(rows, 2));
    _mm_storeu_si128(at(3), _mm512_extracti32x4_epi32(rows, 3));
  }
}
#else
FASTLOAD_INLINE Vector load_blocks(const int16_t* first, ptrdiff_t) { return load_32(first); }

FASTLOAD_INLINE void transpose(const Vector (&rows)[4], Vector (&pairs)[4]) {
  Vector even[2], odd[2];
  FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
    const __m256 a = _mm256_castsi256_ps(rows[2 * i]), b = _mm256_castsi256_ps(rows[2 * i + 1]);
    even[i] = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0x88));
    odd[i] = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0xdd));
  }
  pairs[0] = _mm256_permute2x128_si256(even[0], even[1], 0x20);
  pairs[1] = _mm256_permute2x128_si256(odd[0], odd[1], 0x20);
  pairs[2] = _mm256_permute2x128_si256(even[0], even[1], 0x31);
  pairs[3] = _mm256_permute2x128_si256(odd[0], odd[1], 0x31);
}

FASTLOAD_INLINE void store_blocks(Vector left, Vector right, uint8_t* out, ptrdiff_t stride) {
  const Vector rows[2] = {_mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right)};
  FASTLOAD_UNROLL for (int y = 0; y < 8; y += 2) {
    const __m128i two = y < 4 ? _mm256_castsi256_si128(rows[y / 2 % 2])
                              : _mm256_extracti128_si256(rows[y / 2 % 2], 1);
    const int64_t second = two[1];
    store_8(out + y * stride, two);
    std::memcpy(out + (y + 1) * stride, &second, sizeof second);
  }
}
#endif

// Four columns of samples, which become four bytes of each row.
FASTLOAD_INLINE Vector pack_columns(const Vector* columns) {
  const Vector by_row = repeat(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  return SIMD(shuffle_epi8)(pack_levels(columns), by_row);
}

bool inverse_dct(const BlockRow& shared_row, uint8_t* out, ptrdiff_t stride) {
  constexpr int kBlocks = kVectorBytes / 32;
  const BlockRow row = shared_row;  // A copy, which the stores below cannot be taken to change.
  Vector quantisers[4], excess{};
  for (int i = 0; i < 4; ++i) quantisers[i] = load_blocks(row.quantisers + 16 * i, 0);
  for (int pair = 0; pair < row.pairs; ++pair) {
    // Two blocks' passes take turns, since each is one long chain.
    Vector pairs[2 / kBlocks][4], values[8], rows[4];
    FASTLOAD_UNROLL for (int b = 0; b < 2; b += kBlocks) {
      const int16_t* block = row.first + pair * row.to_next_pair + b * row.to_second;
      FASTLOAD_UNROLL for (int i = 0; i < 4; ++i) {
        pairs[b][i] = SIMD(mullo_epi16)(load_blocks(block + 16 * i, row.to_second), quantisers[i]);
      }
      transform<kIdctFirstShift, 0>(pairs[b], values);
      FASTLOAD_UNROLL for (int i = 0; i < 4; ++i) {
        rows[i] = SIMD(packs_epi32)(values[2 * i], values[2 * i + 1]);
        excess |= SIMD(add_epi16)(rows[i], words(kIdctLimit));
      }
      transpose(rows, pairs[b]);
    }
    FASTLOAD_UNROLL for (int b = 0; b < 2; b += kBlocks) {
      transform<kIdctSecondShift, 128>(pairs[b], values);
      store_blocks(pack_columns(values), pack_columns(values + 4), out + 16 * pair + 8 * b, stride);
    }
  }
  return !bits_of(greater(Vector{}, excess | SIMD(slli_epi32)(excess, 16)));
}

// Even and odd pixels have a vector of words each, so that nothing crosses 128 bits.
struct Halves {
  Vector of[2];
};

FASTLOAD_INLINE Halves load_halves(const uint8_t* samples) {
  const Vector both = load(samples);
  return {{both & words(255), SIMD(srli_epi16)(both, 8)}};
}

// Chroma at each pixel, less 128.
template <int kHorizontal, int kVertical>
FASTLOAD_INLINE Halves load_chroma(const uint8_t* near, const uint8_t* far, int x) {
  if (kHorizontal == 1) {
    const Halves samples = load_halves(near + x);
    return {
        {SIMD(sub_epi16)(samples.of[0], words(128)), SIMD(sub_epi16)(samples.of[1], words(128))}};
  }
  // A pixel is three parts of its own sample to one of the nearest other, along each axis.
  Vector columns[3];
  FASTLOAD_UNROLL for (int i = 0; i < 3; ++i) {
    columns[i] = widen(near + x / 2 + i - 1);
    if (kVertical == 1) continue;
    columns[i] =
        SIMD(add_epi16)(SIMD(mullo_epi16)(columns[i], words(3)), widen(far + x / 2 + i - 1));
  }
  constexpr int kShift = 2 * kVertical,
                kRounding[2] = {kVertical == 1 ? 1 : 8, kVertical == 1 ? 2 : 7};
  const Vector own = SIMD(mullo_epi16)(columns[1], words(3));
  Halves chroma;
  FASTLOAD_UNROLL for (int odd = 0; odd < 2; ++odd) {
    const Vector other = SIMD(add_epi16)(columns[2 * odd], words(kRounding[odd] - (128 << kShift)));
    chroma.of[odd] = SIMD(srai_epi16)(SIMD(add_epi16)(own, other), kShift);
  }
  return chroma;
}

template <int kHorizontal, int kVertical>
void convert(const SampleRow row, int count, uint8_t* red, uint8_t* green, uint8_t* blue) {
  const Vector weave = repeat(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
  for (int x = 0; x < count; x += kVectorBytes) {
    const Halves luma = load_halves(row.luma + x);
    const Halves cbs = load_chroma<kHorizontal, kVertical>(row.chroma[0], row.far_chroma[0], x);
    const Halves crs = load_chroma<kHorizontal, kVertical>(row.chroma[1], row.far_chroma[1], x);
    Vector levels[3][2];
    FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
      const Vector cb = cbs.of[i], cr = crs.of[i];
      const Vector half = ints(1 << 14), weights = word_pairs(kGreenPerCb, kGreenPerCr);
      const Vector low = add_products(half, SIMD(unpacklo_epi16)(cb, cr), weights);
      const Vector high = add_products(half, SIMD(unpackhi_epi16)(cb, cr), weights);
      const Vector changes[3] = {
          SIMD(add_epi16)(cr, SIMD(mulhrs_epi16)(cr, words(kRedPerCr))),
          SIMD(packs_epi32)(SIMD(srai_epi32)(low, 15), SIMD(srai_epi32)(high, 15)),
          SIMD(add_epi16)(cb, SIMD(mulhrs_epi16)(cb, words(kBluePerCb)))};
      FASTLOAD_UNROLL for (int c = 0; c < 3; ++c) {
        levels[c][i] = SIMD(add_epi16)(luma.of[i], changes[c]);
      }
    }
    uint8_t* const planes[3] = {red, green, blue};
    FASTLOAD_UNROLL for (int c = 0; c < 3; ++c) {
      store(planes[c] + x,
            SIMD(shuffle_epi8)(SIMD(packus_epi16)(levels[c][0], levels[c][1]), weave));
    }
  }
}

void to_rgb(const SampleRow& row, Size sampling, int count, uint8_t* const (&rgb)[3]) {
  const auto run = sampling.width == 1    ? convert<1, 1>
                   : sampling.height == 1 ? convert<2, 1>
                                          : convert<2, 2>;
  run(row, count, rgb[0], rgb[1], rgb[2]);
}

void interleave(const Planes& shared_in, const Image& shared_out) {
  const Planes in = shared_in;
  const Image out = shared_out;
  // Deals groups of four pixels out to the 128-bit parts, which the unpacking below collects.
  int deal[kVectorInts];
  for (int i = 0; i < kVectorInts; ++i) deal[i] = i % 4 * (kVectorInts / 4) + i / 4;
  const Vector order = load(deal);
  for (int y = 0; y < in.size.height; ++y) {
    for (int x = 0; x < in.size.width; x += kVectorBytes) {
      Vector levels[3];
      FASTLOAD_UNROLL for (int c = 0; c < 3; ++c) levels[c] =
          permute(load(in.row(c, y) + x), order);
      FASTLOAD_UNROLL for (int half = 0; half < 2; ++half) {
        const Vector red_green = half ? SIMD(unpackhi_epi8)(levels[0], levels[1])
                                      : SIMD(unpacklo_epi8)(levels[0], levels[1]);
        const Vector blue = half ? SIMD(unpackhi_epi8)(levels[2], Vector{})
                                 : SIMD(unpacklo_epi8)(levels[2], Vector{});
        uint8_t* pixels = out.row(y) + x * kLanes + 2 * half * kVectorBytes;
        store(pixels, SIMD(unpacklo_epi16)(red_green, blue));
        store(pixels + kVectorBytes, SIMD(unpackhi_epi16)(red_green, blue));
      }
    }
  }
}

}  // namespace
}  // namespace fastload
