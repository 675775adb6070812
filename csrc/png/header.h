// Reads a PNG's chunks, and decides whether it is ordinary and complete.
#pragma once

#include <optional>

#include "base/image.h"

namespace fastload {

// An ordinary PNG is a still image without interlacing, whose chunks Pillow accepts.
struct PngHeader {
  enum Colour : uint8_t { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

  Size size;
  int depth = 0;  // The bits of a sample.
  Colour colour = kGrey;
  Bytes palette;  // Red, green and blue for each index. It points into the file.
  Bytes data;     // All the IDAT chunks, with their frames.
  bool has_transparency = false, has_exif = false;  // A tRNS chunk, and an eXIf chunk.
  bool troubles_libpng = false;  // It has a chunk that only Pillow is sure to accept.

  int channels() const { return colour == kPalette ? 1 : 1 + (colour & 2) + colour / 4; }
};

// Whether Pillow would inflate a compressed note without objecting to its size.
using NoteCheck = bool (*)(Bytes deflated);

// Checks every chunk's CRC up to the last, since a decoder that stops at the bottom of its window
// would never notice damage below it. If `start` ends too soon, sets `wanted` to a longer size.
std::optional<PngHeader> read_png_header(Bytes start, int64_t max_pixels, NoteCheck is_small,
                                         size_t& wanted);

// Whether the zlib stream starts soundly, with a window that reaches as far back as any match can.
// libpng holds a stream to the window that it declares, and Pillow does not.
bool has_sound_zlib_header(const PngHeader& header);

// Copies the zlib stream out of its chunks, and returns its length.
size_t join_png_data(const PngHeader& header, uint8_t* stream);

}  // namespace fastload
