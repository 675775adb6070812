// Resizes planes, where one byte shuffle serves a whole vector of outputs. plane_passes.h has the
// one source of both versions. The results are those of Kernels::resample_across and resample_down.
#pragma once

#include <vector>

#include "plan/axis.h"

namespace fastload {

// The horizontal taps in the order in which a kernel reads them.
struct PlaneTaps {
  int pairs = 0;
  std::vector<int> starts;       // Where the inputs of each four outputs are loaded from.
  std::vector<int32_t> vectors;  // Shuffles and weights, for each vector of outputs.
};

// Inputs come from Scratch::planes(). Rows are written in order, and up to a vector too far.
struct PlaneKernels {
  // False if the inputs of neighbouring outputs lie too far apart, from a reduction of about 3.
  bool (*arrange)(const FixedTaps& taps, bool mirror, PlaneTaps& arranged);
  void (*horizontal)(const Planes& in, const PlaneTaps& taps, const Planes& out);
  // Gives the rows from `first` on.
  void (*vertical)(const Planes& in, const FixedTaps& taps, int first, const Planes& out);
};

extern const PlaneKernels kAvx2PlaneKernels, kAvx512PlaneKernels;

// To the vertical pass, an image of pixels is one wide plane.
template <const PlaneKernels& kKernels>
void resample_pixels_vertical(const Image& in, const FixedTaps& taps, const Image& out) {
  const auto as_plane = [](const Image& image) {
    return Planes{{image.data, image.data, image.data},
                  image.stride,
                  {image.size.width * kLanes, image.size.height}};
  };
  kKernels.vertical(as_plane(in), taps, 0, as_plane(out));
}

}  // namespace fastload
