// Pillow's transform(), bit for bit.
#pragma once

#include "render/kernels.h"

namespace fastload {

// How Pillow finds the nearest pixel. kStepped is for positions too far out for fixed point, and
// kNone for a warp that computes each position afresh.
enum class NearestWarp { kNone, kAlongAxes, kFixedPoint, kStepped };
NearestWarp nearest_warp_of(const Step& step);

// The inputs of the outputs along one axis, for kAlongAxes, and of every pixel, for kStepped.
// kFill marks one outside the image.
void stepped_sources(double start, double step, int length, Span wanted, std::vector<int>& sources);
void stepped_pixels(const Step& step, std::vector<int>& rows, std::vector<int>& columns);

class PillowWarper {
 public:
  // `in` is the step's whole input, in bytes. `out` is step.gives, and a Scratch's own.
  void warp(const Kernels& kernels, const Step& step, const Image& in, const Image& out);
  void trim() { framed_.trim(); }

 private:
  void scale_nearest(const Step& step, const Image& in, const Image& out);
  FramedImage frame(const Image& in, uint32_t fill);

  std::vector<int> columns_, rows_;
  Scratch framed_;
};

}  // namespace fastload
