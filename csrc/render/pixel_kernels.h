// The inner loops of warps, colour changes and blurs. pixel_passes.h has their one source.
#pragma once

#include "plan/plan.h"

namespace fastload {

// One of the box blurs that make Pillow's Gaussian. The box has 2 * radius + 1 whole pixels and a
// partial one at each end, whose weights have kPrecision bits after the point.
struct Box {
  static constexpr int kPasses = 3, kPrecision = 24;
  int radius;
  uint32_t whole, partial;
  int taps() const { return 2 * radius + 3; }
};

// Multiplies a level's distance from a base by `factor`, in the arithmetic of one library. Bytes
// are truncated, so the last bit of a float can decide a level.
struct Blend {
  Backend backend;
  bool is_v2;
  float factor, rest;  // Their sum is 1.
};

// An input may be bytes or floats. An output is floats for Backend::kFloats, and otherwise bytes.
struct PixelKernels {
  void (*warp)(const Image& in, const Step& step, const Image& out);  // Of a tensor or an array.
  void (*warp_in_fixed_point)(const Image& in, const FixedPoint& terms, uint32_t fill, Window gives,
                              const Image& out);
  double (*mean_grey)(const Image& in, Blend how);
  void (*blend)(const Image& in, float base, Blend how, const Image& out);
  void (*saturate)(const Image& in, Blend how, const Image& out);
  void (*turn_hue)(const Image& in, Backend backend, double turns, const Image& out);
  void (*sharpen)(const Image& in, Blend how, const Image& out);
  // out[i] is the sum of weights[k] * rows[k][i] over k < taps.
  void (*weighted_sum)(const float* const* rows, const float* weights, int taps, int count,
                       float* out);
  // The same for `count` pixels of bytes, with a row for each of the box's taps.
  void (*box_sum)(const uint8_t* const* rows, Box box, int count, uint8_t* out);
  void (*widen)(const uint8_t* levels, int count, float* out);
  void (*narrow)(const float* levels, int count, uint8_t* out);  // To the nearest.
  // OpenCV's two passes, with 2 or 4 taps. `count` is of pixels across, where it is a multiple of
  // 4, and of levels down. Across, the weights are in pairs: each output's first, then any second.
  void (*taps_horizontal)(const uint8_t* row, const int32_t* firsts, const int16_t* weights,
                          int taps, int count, int16_t* sums);
  void (*taps_vertical)(const int16_t* const* rows, const int16_t* weights, int taps, int count,
                        uint8_t* levels);
  void (*shift_hsv)(const Image& in, const std::array<int, 3>& shifts, const Image& out);
};

extern const PixelKernels kPortablePixelKernels, kAvx2PixelKernels;

}  // namespace fastload
