#if defined(__x86_64__)
// These come first, so that what other files share with this one is not compiled for AVX2.
#include <algorithm>
#include <cmath>

#include "base/targets.h"
#include "render/pixel_kernels.h"

FASTLOAD_BEGIN_TARGET("avx2")
#define FASTLOAD_WIDTH 8
#include "render/pixel_passes.h"
FASTLOAD_END_TARGET

const fastload::PixelKernels fastload::kAvx2PixelKernels = kPasses;
#endif
