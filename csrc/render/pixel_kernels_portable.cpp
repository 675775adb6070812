#include <algorithm>
#include <cmath>

#include "base/targets.h"
#include "render/pixel_kernels.h"

#define FASTLOAD_WIDTH 4
#include "render/pixel_passes.h"

const fastload::PixelKernels fastload::kPortablePixelKernels = kPasses;
