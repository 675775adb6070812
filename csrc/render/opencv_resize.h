// OpenCV's bilinear and bicubic resizes. They have a fixed number of taps, and so pass over most
// rows of an image that shrinks much.
#pragma once

#include "plan/plan.h"
#include "render/kernels.h"

namespace fastload {

struct Neighbours {
  int first;  // It may lie before the image, and the last one after it.
  int16_t weights[4];
};

// The inputs of one output. OpenCV `stops_at_edges` along a row, and not along a column.
Neighbours neighbours(const Stretch& stretch, int output, int taps, bool stops_at_edges);

class OpenCvResizer {
 public:
  // `in` yields step.needs, which is to be mirrored first if `mirror`. The result is step.gives.
  // Bilinear has OpenCV's exact bits, and bicubic is within a level.
  Image resize(const PixelKernels& kernels, const Step& step, bool mirror, RowReader& in,
               Scratch& out);

 private:
  void arrange_columns(const Step& step, int taps, bool mirror);

  std::vector<int32_t> firsts_;
  std::vector<int16_t> weights_;
  Scratch row_, between_;
};

}  // namespace fastload
