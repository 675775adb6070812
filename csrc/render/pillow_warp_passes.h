// The kernel of pillow_warp_kernels.h, for FASTLOAD_DOUBLES pixels at a time. Pillow truncates its
// results, so the last bit of a sum can be worth a level: each one here is in Pillow's order.
#pragma once

namespace fastload {
namespace {

constexpr int kWidth = FASTLOAD_DOUBLES;
typedef double Doubles __attribute__((vector_size(8 * kWidth)));
typedef int64_t Longs __attribute__((vector_size(8 * kWidth)));
typedef int32_t Ints __attribute__((vector_size(4 * kWidth)));

// A whole number in the last bits of this double adds itself to it, which spares a conversion.
constexpr double kBias = 0x1p52;

// For each lane, four neighbouring pixels.
struct Run {
  Longs pairs[2];
};

// What differs between the instruction sets. biased_level() is kBias plus one byte of each lane.
#if FASTLOAD_DOUBLES == 8
FASTLOAD_INLINE Doubles floored(Doubles values) {
  return _mm512_maskz_roundscale_pd(0xff, values, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC);
}
FASTLOAD_INLINE bool any_nonzero(Doubles values) {
  return _mm512_cmpneq_pd_mask(values, Doubles{});
}
FASTLOAD_INLINE Run load_run(const uint8_t* origin, const int64_t* offsets) {
  const auto at = [&](int lane) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(origin + offsets[lane]));
  };
  __m512i halves[2];
  FASTLOAD_UNROLL for (int i = 0; i < 2; ++i) {
    halves[i] = _mm512_inserti32x4(_mm512_castsi128_si512(at(i)), at(i + 2), 1);
    halves[i] = _mm512_inserti32x4(_mm512_inserti32x4(halves[i], at(i + 4), 2), at(i + 6), 3);
  }
  return {{Longs(_mm512_unpacklo_epi64(halves[0], halves[1])),
           Longs(_mm512_unpackhi_epi64(halves[0], halves[1]))}};
}
FASTLOAD_INLINE Doubles biased_level(Longs pair, int byte) {
  const Longs places = Longs{0, 8, 0, 8, 0, 8, 0, 8} + byte;
  return Doubles(_mm512_mask_shuffle_epi8(__m512i(Doubles{} + kBias), 0x0101010101010101,
                                          __m512i(pair), __m512i(places)));
}
#elif FASTLOAD_DOUBLES == 4
FASTLOAD_INLINE Doubles floored(Doubles values) { return _mm256_floor_pd(values); }
FASTLOAD_INLINE bool any_nonzero(Doubles values) {
  return _mm256_movemask_pd(Doubles(values != 0));
}
FASTLOAD_INLINE Run load_run(const uint8_t* origin, const int64_t* offsets) {
  const auto at = [&](int lane) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(origin + offsets[lane]));
  };
  const __m256i even = _mm256_set_m128i(at(2), at(0)), odd = _mm256_set_m128i(at(3), at(1));
  return {{Longs(_mm256_unpacklo_epi64(even, odd)), Longs(_mm256_unpackhi_epi64(even, odd))}};
}
FASTLOAD_INLINE Doubles biased_level(Longs pair, int byte) {
  const Longs places = (Longs{0, 8, 0, 8} + byte) | ~255;
  return Doubles(Longs(_mm256_shuffle_epi8(__m256i(pair), __m256i(places))) |
                 Longs(Doubles{} + kBias));
}
#else
FASTLOAD_INLINE Doubles floored(Doubles values) {
  const Doubles whole = (values + 1.5 * kBias) - 1.5 * kBias;
  return whole - Doubles((whole > values) & Longs(Doubles{} + 1));
}
FASTLOAD_INLINE bool any_nonzero(Doubles values) { return values[0] != 0 || values[1] != 0; }
FASTLOAD_INLINE Run load_run(const uint8_t* origin, const int64_t* offsets) {
  Longs even, odd;
  std::memcpy(&even, origin + offsets[0], sizeof even);
  std::memcpy(&odd, origin + offsets[1], sizeof odd);
  return {{Longs{even[0], odd[0]}, Longs{even[1], odd[1]}}};
}
FASTLOAD_INLINE Doubles biased_level(Longs pair, int byte) {
  typedef uint64_t Bits __attribute__((vector_size(8 * kWidth)));
  return Doubles((Bits(pair) >> 8 * byte & 255) | Bits(Doubles{} + kBias));
}
#endif

// The value that is `t` past the middle tap, or past the first of two middle ones. If `kBiased`,
// each tap holds kBias too. One tap stays as it is.
template <bool kBiased, int kTaps>
FASTLOAD_INLINE Doubles interpolate(const Doubles* v, Doubles t) {
  if constexpr (kTaps == 1) {
    return v[0];
  } else if constexpr (kTaps == 2) {
    return (kBiased ? v[0] - kBias : v[0]) + (v[1] - v[0]) * t;
  } else if constexpr (kBiased) {  // The terms are whole numbers, so any order gives them.
    const Doubles fall = v[0] - v[1], both_falls = fall + (v[2] - v[3]);
    return (v[1] - kBias) + t * ((v[2] - v[0]) + t * ((fall + both_falls) - t * both_falls));
  } else {  // The cubic with a = -1, which is not the one that Pillow resizes with.
    const Doubles fall = v[0] - v[1];
    const Doubles square = fall + fall + v[2] - v[3], cube = v[3] - (fall + v[2]);
    return v[1] + t * ((v[2] - v[0]) + t * (square + t * cube));
  }
}

// Where a vector of outputs lies: so far past the pixels at these offsets.
struct Positions {
  int64_t offsets[kWidth];
  Doubles past_x, past_y;
};

template <int kColumns, int kRows>
FASTLOAD_INLINE Ints sample(const Image& in, const Positions& at) {
  const uint8_t* origin = in.row(-(kRows / 4)) - kColumns / 4 * kLanes;
  Doubles rows[3][kRows];
  FASTLOAD_UNROLL for (int y = 0; y < kRows; ++y) {
    const Run run = load_run(origin + y * in.stride, at.offsets);
    FASTLOAD_UNROLL for (int c = 0; c < 3; ++c) {
      Doubles taps[kColumns];
      FASTLOAD_UNROLL for (int x = 0; x < kColumns; ++x) {
        taps[x] = biased_level(run.pairs[x / 2], x % 2 * kLanes + c);
      }
      rows[c][y] = interpolate<true, kColumns>(taps, at.past_x);
    }
  }
  Ints pixels{};
  FASTLOAD_UNROLL for (int c = 0; c < 3; ++c) {
    const Doubles blended = interpolate<kColumns == 1, kRows>(rows[c], at.past_y);
    Ints levels = FASTLOAD_CONVERT(blended, Ints);
    if (kColumns == 4 || kRows == 4) {
      levels = levels > 0 ? levels : Ints{};
      levels = levels < 255 ? levels : Ints{} + 255;
    }
    pixels |= levels << 8 * c;
  }
  return pixels;
}

// A position that is on a pixel's centre along an axis needs only one tap there. That is so for
// every shear and shift along one axis, and for the fill.
template <int kTaps>
FASTLOAD_INLINE Ints sample_fewest(const Image& in, const Positions& at) {
  if constexpr (kTaps > 1) {
    const bool between_columns = any_nonzero(at.past_x), between_rows = any_nonzero(at.past_y);
    if (between_columns && between_rows) return sample<kTaps, kTaps>(in, at);
    if (between_columns) return sample<kTaps, 1>(in, at);
    if (between_rows) return sample<1, kTaps>(in, at);
  }
  return FASTLOAD_CONVERT(load_run(in.data, at.offsets).pairs[0], Ints);
}

template <int kTaps>
void sample_with(const Image in, const Homography m, bool projects, const Window gives,
                 const Image out) {
  // Positions are found for a stretch ahead, so that the loads need not wait for them.
  constexpr int kStretch = 16;
  constexpr double kCentre = kTaps == 1 ? 0 : 0.5;
  const double width = in.size.width, height = in.size.height, stride = in.stride;
  const Doubles zero{}, fill_column = zero + (width + FramedImage::kMargin);
  Doubles first{};
  for (int i = 0; i < kWidth; ++i) first[i] = gives.x.begin + i + 0.5;
  for (int y = 0; y < out.size.height; ++y) {
    const double line = gives.y.begin + y + 0.5;
    Doubles place = first;
    for (int begin = 0; begin < out.size.width; begin += kStretch * kWidth) {
      const int count = std::min(kStretch, (out.size.width - begin + kWidth - 1) / kWidth);
      Positions positions[kStretch];
      for (int i = 0; i < count; ++i, place += kWidth) {
        Doubles from_x = m[0] * place + m[1] * line + m[2];
        Doubles from_y = m[3] * place + m[4] * line + m[5];
        if (projects) {
          const Doubles depth = m[6] * place + m[7] * line + m[8];
          from_x /= depth;
          from_y /= depth;
        }
        const auto inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height);
        from_x = inside ? from_x - kCentre : fill_column;
        from_y = inside ? from_y - kCentre : zero;
        const Doubles left = floored(from_x), top = floored(from_y), whole = zero + 1.5 * kBias;
        const Longs offsets = Longs(top * stride + left * kLanes + whole) - Longs(whole);
        std::memcpy(positions[i].offsets, &offsets, sizeof offsets);
        positions[i].past_x = from_x - left;
        positions[i].past_y = from_y - top;
      }
      for (int i = 0; i < count; ++i) {
        const Ints pixels = sample_fewest<kTaps>(in, positions[i]);
        std::memcpy(out.row(y) + ptrdiff_t{begin + i * kWidth} * kLanes, &pixels, sizeof pixels);
      }
    }
  }
}

void sample_warp(const FramedImage& in, const Step& step, const Image& out) {
  const Filter filter = step.sampling.filter;
  const auto run = filter == Filter::kBicubic    ? sample_with<4>
                   : filter == Filter::kBilinear ? sample_with<2>
                                                 : sample_with<1>;
  run(in.inner, step.matrix, step.projects, step.gives, out);
}

}  // namespace
}  // namespace fastload
