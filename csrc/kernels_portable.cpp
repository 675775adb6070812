// Plain loops, shaped so that a compiler can vectorise them for any processor.
#include "kernels.h"
#include "plain_passes.h"

namespace fastload {
namespace {

void arrange(const FixedTaps& taps, ArrangedTaps& arranged) { arranged.taps = &taps; }

void resample_across(const Image& in, const ArrangedTaps& arranged, const Image& out) {
  plain_across(in, *arranged.taps, out);
}

void expand(const uint8_t* rgb, int count, uint8_t* pixels) {
  for (int x = 0; x < count; ++x) {
    std::memcpy(pixels + x * kLanes, rgb + x * 3, 3);
    pixels[x * kLanes + 3] = 0;
  }
}

void split(const uint8_t* pixels, int count, bool mirror, uint8_t* planes, size_t plane_size) {
  for (int c = 0; c < 3; ++c) {
    uint8_t* __restrict plane = planes + c * plane_size;
    if (mirror) {
      for (int x = 0; x < count; ++x) plane[count - 1 - x] = pixels[x * kLanes + c];
    } else {
      for (int x = 0; x < count; ++x) plane[x] = pixels[x * kLanes + c];
    }
  }
}

void pack(const uint8_t* pixels, int count, bool mirror, uint8_t* rgb) {
  for (int x = 0; x < count; ++x) {
    std::memcpy(rgb + x * 3, pixels + (mirror ? count - 1 - x : x) * kLanes, 3);
  }
}

}  // namespace

const Kernels& portable_kernels() {
  static const Kernels kernels{arrange,
                               resample_across,
                               plain_down<int16_t>,
                               plain_across<int32_t>,
                               plain_down<int32_t>,
                               expand,
                               split,
                               pack,
                               nullptr,
                               nullptr};
  return kernels;
}

}  // namespace fastload
