// The byte after 0xff that names each part of a JPEG.
#pragma once

#include <cstdint>

namespace fastload {

enum Marker : uint8_t {
  kBaseline = 0xc0,
  kExtended = 0xc1,
  kProgressive = 0xc2,
  kHuffmanTables = 0xc4,
  kFirstRestart = 0xd0,
  kEndOfImage = 0xd9,
  kStartOfScan = 0xda,
  kQuantisationTables = 0xdb,
  kRestartInterval = 0xdd,
  kFirstApplication = 0xe0,
  kExif = 0xe1,
  kColourProfile = 0xe2,
  kPhotoshop = 0xed,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
};

// Restart markers count from 0 to 7, over and over.
inline uint8_t restart_marker(size_t number) { return kFirstRestart + number % 8; }

}  // namespace fastload
