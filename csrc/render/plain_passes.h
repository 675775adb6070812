// Plain loops that each kernel file compiles for its own processor.
#pragma once

#include "base/image.h"

namespace fastload {

// kBytes is the size of an input pixel.
template <int kBytes>
inline void plain_split(const uint8_t* pixels, int count, bool mirror, uint8_t* planes,
                        size_t plane_size) {
  for (int c = 0; c < 3; ++c) {
    uint8_t* __restrict plane = planes + c * plane_size;
    if (mirror) {
      for (int x = 0; x < count; ++x) plane[count - 1 - x] = pixels[x * kBytes + c];
    } else {
      for (int x = 0; x < count; ++x) plane[x] = pixels[x * kBytes + c];
    }
  }
}

template <int kBytes>
inline void plain_pack(const uint8_t* pixels, int count, bool mirror, uint8_t* rgb) {
  for (int x = 0; x < count; ++x) {
    std::memcpy(rgb + x * 3, pixels + (mirror ? count - 1 - x : x) * kBytes, 3);
  }
}

}  // namespace fastload
