// The inner loops, in a portable, an AVX2 and an AVX-512 version that give the same bits.
#pragma once

#include <vector>

#include "jpeg/kernels.h"
#include "render/pillow_warp_kernels.h"
#include "render/pixel_kernels.h"
#include "render/plane_kernels.h"

namespace fastload {

// (level * high + level * low - mean) / deviation, with the first sum rounded once. In this form a
// vector unit reproduces ToTensor and Normalize bit for bit. The arrays repeat with the channels.
struct Formula {
  static constexpr int kPeriod = 24;  // Three channels and eight lanes.
  float high = 1, low = 0;
  float mean[kPeriod], deviation[kPeriod];
  bool multiplies = false;  // By `deviation`, which is then its inverse, as Albumentations does.
};

// The horizontal taps in the order in which a kernel reads them.
struct ArrangedTaps {
  const FixedTaps* taps = nullptr;
  std::vector<int32_t> offsets, weights;
};

// Images and rows of pixels come from a Scratch, whose slack the kernels may touch.
struct Kernels {
  const char* name;  // As FASTLOAD_SIMD spells it.
  void (*arrange)(const FixedTaps& taps, ArrangedTaps& arranged);
  void (*resample_horizontal)(const Image& in, const ArrangedTaps& taps, const Image& out);
  void (*resample_vertical)(const Image& in, const FixedTaps& taps, const Image& out);
  // Packed RGB to pixels. Reads nothing past the end of `rgb`.
  void (*expand)(const uint8_t* rgb, int count, uint8_t* pixels);
  // An image to three planes, or to packed RGB. These write nothing past its last pixel.
  void (*split)(const Image& in, bool mirror, uint8_t* planes);
  void (*pack)(const Image& in, bool mirror, uint8_t* rgb);
  // Null where a table is faster. `bypass_cache` needs a fence() before another thread reads `out`.
  void (*evaluate)(const uint8_t* levels, size_t count, const Formula& formula, bool bypass_cache,
                   float* out);
  void (*fence)();
  SampleWarp sample_warp;
  const PixelKernels* pixels;
  const DecoderKernels* decoder;
  const PlaneKernels* planes;  // Null where pixels are faster.
};

const Kernels& portable_kernels();
// The versions that this processor can run, from the portable one to the fastest.
const std::vector<const Kernels*>& usable_kernels();
// The one of those that FASTLOAD_SIMD names, or else the fastest.
const Kernels& chosen_kernels();

// For x86-64 alone.
const Kernels& avx2_kernels();

}  // namespace fastload
