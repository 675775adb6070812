// Reads a JPEG's markers, and decides whether it is ordinary and complete. Needs no JPEG library.
#pragma once

#include <optional>
#include <vector>

#include "base/image.h"

namespace fastload {

inline bool starts_like_jpeg(Bytes file) {
  return file.size >= 3 && file.data[0] == 0xff && file.data[1] == 0xd8 && file.data[2] == 0xff;
}

// What comes before the first scan of an ordinary JPEG: one that is 8-bit and Huffman-coded, in
// grey or in YCbCr at 4:4:4, 4:2:2 or 4:2:0. It points into the file.
struct JpegHeader {
  Size size;
  int components = 0;
  bool progressive = false;
  Size sampling{1, 1};       // The luma blocks of an MCU, which is the unit that the scan repeats.
  int restart_interval = 0;  // In MCUs.
  Bytes rest;                // From the first scan's coded data to the end of the file.

  // Whether the file is sequential, and has tables that libjpeg would accept as they stand, with
  // the same codes for both chroma components. Only then do the next two hold.
  bool plain = false;
  Bytes quantisers[3];  // By component, in zigzag order: 64 bytes, or 64 big-endian pairs.
  Bytes codes[4];       // Luma's DC and AC, then chroma's: 16 counts by length, then the symbols.

  int luma_blocks() const { return sampling.width * sampling.height; }
  int blocks() const { return luma_blocks() + components - 1; }  // Of an MCU.
  Size mcus() const {
    return {(size.width - 1) / (8 * sampling.width) + 1,
            (size.height - 1) / (8 * sampling.height) + 1};
  }
};

// `cut_short` is set if the bytes end before the header does.
std::optional<JpegHeader> read_jpeg_header(Bytes file, bool& cut_short);

// Whether the markers are in order up to the end-of-image marker. A decoder that stops at the
// bottom of its window would never notice a file that is cut off below it.
bool is_complete(const JpegHeader& header);

// Whether the file is complete, and libjpeg would accept the header and the tables of every scan.
// It then gives pixels, since damage to the coded data is only a warning.
bool has_sound_scans(Bytes file, const JpegHeader& header);

// One scan of a progressive file. It points into the file.
struct ScanHeader {
  int count, components[3];
  Bytes codes[3];          // For each of those. Empty for a refinement of the DCs.
  int first, last, shift;  // The coefficients that it holds, and their lowest bit.
  bool is_refinement;
  int restart_interval;
  Bytes data;  // With the marker that ends it.
};

// As has_sound_scans(), for a progressive file whose quantisers all come before its first scan.
// Those go into `header`.
bool read_scans(Bytes file, JpegHeader& header, std::vector<ScanHeader>& scans);

// Makes comments of an ordinary JPEG's EXIF segments. Some decoders always obey their orientation.
void hide_exif(uint8_t* file, size_t size);

}  // namespace fastload
