// The warps that Pillow computes in doubles. pillow_warp_passes.h has the one source of each
// version.
#pragma once

#include "plan/plan.h"

namespace fastload {

// An image around which its edge is repeated, so that no tap needs a test. To the right of that
// margin is a column of the warp's fill.
struct FramedImage {
  static constexpr int kMargin = 2;
  Image inner;
};

// `out` is step.gives, and a Scratch's own.
using SampleWarp = void (*)(const FramedImage& in, const Step& step, const Image& out);

void sample_warp_portable(const FramedImage& in, const Step& step, const Image& out);
void sample_warp_avx2(const FramedImage& in, const Step& step, const Image& out);
void sample_warp_avx512(const FramedImage& in, const Step& step, const Image& out);

}  // namespace fastload
