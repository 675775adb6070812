// The cache's tiled JPEG: a table of offsets, then a JPEG whose tiles each decode on their own.
// docs/contributing/cache-format.md specifies it.
#pragma once

#include <vector>

#include "base/image.h"

namespace fastload {

constexpr Size kTile{32, 16};

inline Size tile_counts(Size size) {
  return {(size.width + kTile.width - 1) / kTile.width,
          (size.height + kTile.height - 1) / kTile.height};
}

// The record for a JPEG with a restart marker after each tile. Throws Damaged if it lacks them.
std::vector<uint8_t> index_tiles(Bytes jpeg, Size size);

struct Piece {
  Bytes jpeg;
  int left = 0, top = 0;  // Of its first pixel in the whole image.
};

// A small ordinary JPEG, stored in `scratch`, that has the whole image's pixels inside `window`.
// Throws Damaged.
Piece splice_tiles(Bytes record, Size size, Window window, Scratch& scratch);

}  // namespace fastload
