// The source of the PixelKernels, which is compiled once for each instruction set. The file that
// includes it sets FASTLOAD_WIDTH and the target, and has included every other header before.
#pragma once

#include "render/colour_passes.h"
#include "render/opencv_passes.h"
#include "render/warp_passes.h"

namespace fastload {
namespace {

// So many values at once, whose sums stay in registers.
template <typename Value, int kCount>
void sum_at(int first, const float* const* rows, const float* weights, int taps, float* out) {
  constexpr int kStep = sizeof(Value) / sizeof(float);
  Value sums[kCount] = {};
  for (int k = 0; k < taps; ++k) {
    if (weights[k] < 1e-9f) continue;  // Denormal products are very slow.
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      Value levels;
      std::memcpy(&levels, rows[k] + first + i * kStep, sizeof levels);
      sums[i] += weights[k] * levels;
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) std::memcpy(out + first + i * kStep, &sums[i], sizeof(Value));
}

void weighted_sum(const float* const* rows, const float* weights, int taps, int count, float* out) {
  int i = 0;
  for (; i + 8 * kWidth <= count; i += 8 * kWidth) sum_at<Floats, 8>(i, rows, weights, taps, out);
  for (; i + kWidth <= count; i += kWidth) sum_at<Floats, 1>(i, rows, weights, taps, out);
  for (; i < count; ++i) sum_at<float, 1>(i, rows, weights, taps, out);
}

// kTaps is box.taps(), or 0 where that is known only at run time.
template <int kTaps>
void box_sum_with(const uint8_t* const* rows, Box box, int count, uint8_t* __restrict out) {
  const int taps = kTaps ? kTaps : box.taps();
  for (ptrdiff_t at = 0; at < ptrdiff_t{count} * kLanes; at += sizeof(Ints)) {
    Unsigneds whole[3] = {}, partial[3] = {}, pixels{};
#pragma GCC unroll 5
    for (int k = 0; k < taps; ++k) {
      Ints tap;
      std::memcpy(&tap, rows[k] + at, sizeof tap);
      for (int c = 0; c < 3; ++c) {
        const Unsigneds levels = Unsigneds(levels_of(tap, c));
        if (k == 0 || k == taps - 1) {
          partial[c] += levels;
        } else {
          whole[c] += levels;
        }
      }
    }
    for (int c = 0; c < 3; ++c) {
      const Unsigneds sum = whole[c] * box.whole + partial[c] * box.partial;
      pixels |= (sum + (1 << (Box::kPrecision - 1))) >> Box::kPrecision << 8 * c;
    }
    std::memcpy(out + at, &pixels, sizeof pixels);
  }
}

void box_sum(const uint8_t* const* rows, Box box, int count, uint8_t* out) {
  static constexpr decltype(&box_sum) kByRadius[] = {box_sum_with<3>, box_sum_with<5>,
                                                     box_sum_with<0>};
  kByRadius[std::min(box.radius, 2)](rows, box, count, out);
}

void widen(const uint8_t* levels, int count, float* __restrict out) {
  for (int i = 0; i < count; ++i) out[i] = levels[i];
}

void narrow(const float* levels, int count, uint8_t* __restrict out) {
  for (int i = 0; i < count; ++i) out[i] = static_cast<int>(levels[i] + 0.5f);
}

constexpr PixelKernels kPasses{warp,          warp_in_fixed_point,
                               mean_grey,     blend,
                               saturate,      turn_hue,
                               sharpen,       weighted_sum,
                               box_sum,       widen,
                               narrow,        taps_horizontal,
                               taps_vertical, shift_hsv};

}  // namespace
}  // namespace fastload
