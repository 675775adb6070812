#if defined(__x86_64__)
#include "base/targets.h"
#include "render/pillow_warp_kernels.h"

FASTLOAD_BEGIN_AVX2
#define FASTLOAD_DOUBLES 4
#include "render/pillow_warp_passes.h"
FASTLOAD_END_TARGET

void fastload::sample_warp_avx2(const FramedImage& in, const Step& step, const Image& out) {
  sample_warp(in, step, out);
}
#endif
