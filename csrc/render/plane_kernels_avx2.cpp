#if defined(__x86_64__)
#include "base/targets.h"
#include "render/plane_kernels.h"

FASTLOAD_BEGIN_AVX2
#define FASTLOAD_VECTOR_BYTES 32
#include "render/plane_passes.h"
FASTLOAD_END_TARGET

const fastload::PlaneKernels fastload::kAvx2PlaneKernels{arrange, horizontal, vertical};
#endif
