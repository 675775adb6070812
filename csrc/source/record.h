// A sample that is in memory already: in a cache's map, or in a dataset's array.
#pragma once

#include "base/image.h"
#include "render/kernels.h"

namespace fastload {

enum RecordKind : int32_t { kFile, kArray, kRaw, kTiles, kEncoded };

// A row of the NumPy table that fastload/_ir/sources.py describes. Pairs are (height, width).
struct Record {
  uint64_t address;
  uint32_t length, checksum;
  int32_t original_size[2], size[2];
  // Between rows, pixels and channels. For kEncoded, the first is the length of the entry points
  // with which a cache's record ends.
  int32_t strides[3];
  int32_t kind;

  Bytes bytes() const { return {reinterpret_cast<const uint8_t*>(address), length}; }
  bool is_image_file() const { return kind == kFile || kind == kEncoded; }
  bool is_cached() const {
    return kind == kRaw || kind == kTiles || (kind == kEncoded && checksum);
  }
  bool is_scaled() const { return size[0] != original_size[0] || size[1] != original_size[1]; }
  Size original() const { return {original_size[1], original_size[0]}; }
  Size stored() const { return {size[1], size[0]}; }
  // These throw Damaged, unless a cache's record has a size that fits its bytes, and its checksum.
  void check_size() const;
  void check_sum() const;
};

// A record of packed RGB that is trusted.
Record packed_pixels(const uint8_t* rgb, Size size, Size original);

// The rows of a window of uncompressed pixels.
class PixelReader : public RowReader {
 public:
  PixelReader(const Kernels& kernels, const Record& record, Window window)
      : kernels_(kernels), record_(record), window_(window) {}
  Image read(int count, Scratch& scratch) override;
  void skip(int count, Scratch&) override { window_.y.begin += count; }
  std::optional<Image> packed() const override;

 private:
  const Kernels& kernels_;
  Record record_;
  Window window_;
};

}  // namespace fastload
