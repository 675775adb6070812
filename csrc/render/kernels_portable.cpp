// Plain loops, shaped so that a compiler can vectorise them for any processor.
#include <algorithm>

#include "render/kernels.h"
#include "render/plain_passes.h"

namespace fastload {
namespace {

// In 16 bits, which every vector unit can clamp.
uint8_t to_level(int16_t value) { return std::min<int16_t>(std::max<int16_t>(value, 0), 255); }

void arrange(const FixedTaps& taps, ArrangedTaps& arranged) { arranged.taps = &taps; }

// Red and blue share one multiplication, in the halves of 64 bits. kCount is the number of taps, or
// 0 where that is known only at run time.
template <int kCount>
void horizontal(const Image& in, const FixedTaps& taps, const Image& out) {
  constexpr int kChunk = 64;
  const int count = kCount ? kCount : taps.count;
  constexpr int64_t half = 1 << (FixedTaps::kPrecision - 1);
  for (int y = 0; y < out.size.height; ++y) {
    const uint8_t* row = in.row(y);
    for (int begin = 0; begin < out.size.width; begin += kChunk) {
      const int length = std::min(kChunk, out.size.width - begin);
      const int32_t* weights = &taps.weights[size_t(begin) * count];
      int32_t sums[kChunk * kLanes];
      for (int x = 0; x < length; ++x, weights += count) {
        const uint8_t* pixel = row + taps.first[begin + x] * kLanes;
        int64_t both = half << 32 | half, green = half;
        for (int k = 0; k < count; ++k, pixel += kLanes) {
          both += weights[k] * (int64_t{pixel[2]} << 32 | pixel[0]);
          green += weights[k] * int64_t{pixel[1]};
        }
        const int32_t red = static_cast<int32_t>(both);
        int32_t* sum = sums + x * kLanes;
        sum[0] = red;
        sum[1] = green;
        sum[2] = (both - red) >> 32;
        sum[3] = 0;
      }
      uint8_t* levels = out.row(y) + begin * kLanes;
      for (int i = 0; i < length * kLanes; ++i)
        levels[i] = to_level(sums[i] >> FixedTaps::kPrecision);
    }
  }
}

void resample_horizontal(const Image& in, const ArrangedTaps& arranged, const Image& out) {
  static constexpr decltype(&horizontal<0>) kByPairs[] = {horizontal<0>, horizontal<2>,
                                                          horizontal<4>, horizontal<6>};
  const FixedTaps& taps = *arranged.taps;
  kByPairs[taps.count <= 6 ? taps.count / 2 : 0](in, taps, out);
}

void resample_vertical(const Image& in, const FixedTaps& taps, const Image& out) {
  constexpr int kChunk = 256;
  const int length = out.size.width * kLanes;
  for (int y = 0; y < out.size.height; ++y) {
    const size_t first_tap = static_cast<size_t>(y) * taps.count;
    for (int begin = 0; begin < length; begin += kChunk) {
      const int count = std::min(kChunk, length - begin);
      int32_t lows[kChunk];
      int16_t highs[kChunk];
      std::fill_n(lows, count, 1 << (FixedTaps::kPrecision - 1));
      std::fill_n(highs, count, 0);
      for (int k = 0; k < taps.count; ++k) {
        if (!taps.weights[first_tap + k]) continue;  // It may have no row either.
        const int16_t low = taps.lows[first_tap + k], high = taps.highs[first_tap + k];
        const uint8_t* levels = in.row(taps.first[y] + k) + begin;
        for (int i = 0; i < count; ++i) {
          lows[i] += low * levels[i];
          highs[i] += high * levels[i];
        }
      }
      uint8_t* target = out.row(y) + begin;
      for (int i = 0; i < count; ++i) {
        const int16_t sum = highs[i] + (lows[i] >> FixedTaps::kLowBits);
        target[i] = to_level(sum >> FixedTaps::kHighPrecision);
      }
    }
  }
}

void expand(const uint8_t* rgb, int count, uint8_t* pixels) {
  for (int x = 0; x < count; ++x) {
    std::memcpy(pixels + x * kLanes, rgb + x * 3, 3);
    pixels[x * kLanes + 3] = 0;
  }
}

template <int kBytes>
void split_rows(const Image& in, bool mirror, uint8_t* planes) {
  for (int y = 0; y < in.size.height; ++y) {
    plain_split<kBytes>(in.row(y), in.size.width, mirror, planes + y * size_t(in.size.width),
                        in.size.area());
  }
}

void split(const Image& in, bool mirror, uint8_t* planes) {
  (in.packed ? split_rows<3> : split_rows<kLanes>)(in, mirror, planes);
}

void pack(const Image& in, bool mirror, uint8_t* rgb) {
  for (int y = 0; y < in.size.height; ++y, rgb += size_t{3} * in.size.width) {
    (in.packed ? plain_pack<3> : plain_pack<kLanes>)(in.row(y), in.size.width, mirror, rgb);
  }
}

}  // namespace

const Kernels& portable_kernels() {
  static const Kernels kernels{"portable",
                               arrange,
                               resample_horizontal,
                               resample_vertical,
                               expand,
                               split,
                               pack,
                               nullptr,
                               nullptr,
                               sample_warp_portable,
                               &kPortablePixelKernels,
                               &kPortableDecoder,
                               nullptr};
  return kernels;
}

}  // namespace fastload
