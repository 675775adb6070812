#include "source/record.h"

#include "base/checksum.h"

namespace fastload {

void Record::check_size() const {
  if (kind == kArray) return;
  for (const int side : {size[0], size[1], original_size[0], original_size[1]}) {
    if (side <= 0 || side > 1 << 28) throw Damaged{};
  }
  if (kind == kRaw) {
    const int channels = strides[2] ? 3 : 1;
    const bool packed =
        strides[0] == channels * size[1] && strides[1] == channels && strides[2] == channels / 3;
    if (!packed || length != channels * stored().area()) throw Damaged{};
  } else if (kind != kTiles || size[0] > kLargestJpegSide || size[1] > kLargestJpegSide) {
    throw Damaged{};
  }
}

void Record::check_sum() const {
  if (is_cached() && crc32(bytes()) != checksum) throw Damaged{};
}

Record packed_pixels(const uint8_t* rgb, Size size, Size original) {
  return {reinterpret_cast<uint64_t>(rgb),
          0,
          0,
          {original.height, original.width},
          {size.height, size.width},
          {3 * size.width, 3, 1},
          kArray};
}

std::optional<Image> PixelReader::packed() const {
  if (record_.strides[1] != 3 || record_.strides[2] != 1) return {};
  const ptrdiff_t stride = record_.strides[0];
  const uint8_t* first = record_.bytes().data + window_.y.begin * stride + window_.x.begin * 3;
  return Image{const_cast<uint8_t*>(first), stride, window_.size(), false, true};
}

Image PixelReader::read(int count, Scratch& scratch) {
  const int width = window_.x.count;
  const Image rows = scratch.image({width, count});
  const ptrdiff_t row = record_.strides[0], pixel = record_.strides[1];
  const ptrdiff_t channel = record_.strides[2];
  for (int y = 0; y < count; ++y) {
    const uint8_t* from = record_.bytes().data + window_.y.begin++ * row + window_.x.begin * pixel;
    uint8_t* __restrict to = rows.row(y);
    if (pixel == 3 && channel == 1) {
      kernels_.expand(from, width, to);
      continue;
    }
    for (int x = 0; x < width; ++x) {
      const uint8_t* levels = from + x * pixel;
      const uint8_t lanes[kLanes] = {levels[0], levels[channel], levels[2 * channel], 0};
      std::memcpy(to + x * kLanes, lanes, kLanes);
    }
  }
  return rows;
}

}  // namespace fastload
