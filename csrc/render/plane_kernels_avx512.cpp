#if defined(__x86_64__)
#include "base/targets.h"
#include "render/plane_kernels.h"

FASTLOAD_BEGIN_AVX512
#define FASTLOAD_VECTOR_BYTES 64
#include "render/plane_passes.h"
FASTLOAD_END_TARGET

const fastload::PlaneKernels fastload::kAvx512PlaneKernels{arrange, horizontal, vertical};
#endif
