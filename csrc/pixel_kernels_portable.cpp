#include <algorithm>
#include <cmath>

#include "pixel_kernels.h"

#define FASTLOAD_WIDTH 4
#include "pixel_passes.h"

const fastload::PixelKernels fastload::kPortablePixelKernels = kPasses;
