#include "base/targets.h"
#include "render/pillow_warp_kernels.h"

#define FASTLOAD_DOUBLES 2
#include "render/pillow_warp_passes.h"

void fastload::sample_warp_portable(const FramedImage& in, const Step& step, const Image& out) {
  sample_warp(in, step, out);
}
