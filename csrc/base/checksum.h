// CRC-32, as zlib computes it, fast enough to check a record every time that it is read.
#pragma once

#include "base/image.h"

namespace fastload {

// `before` is that of what precedes the bytes.
uint32_t crc32(Bytes bytes, uint32_t before = 0);
uint32_t portable_crc32(Bytes bytes, uint32_t before = 0);

}  // namespace fastload
