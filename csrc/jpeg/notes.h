// The application segments of a JPEG, which libjpeg skips and Pillow parses.
#pragma once

#include "base/image.h"

namespace fastload {

// False for a segment that may make Pillow refuse the whole file.
bool is_readable_note(uint8_t marker, Bytes body);

}  // namespace fastload
