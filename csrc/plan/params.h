// One image's random parameters: what csrc/draw has drawn, in the order in which a plan takes it.
//
// They are doubles. The first two are the width and the height that they were drawn for, and an
// erased box's noise follows its four numbers as floats.
#pragma once

#include <cstring>

#include "base/image.h"

namespace fastload {

// The compiled transform cannot be applied to an image of this size, and its library would raise
// too.
struct Unfit {};

constexpr int kEndOfChoice = -1;  // It follows the last branch that a Choice runs.

class ParamReader {
 public:
  ParamReader() = default;
  explicit ParamReader(Bytes params) : rest_(params) {}

  // These throw Unfit at the end, since a draw stops where the image does not fit.
  double next() {
    double value;
    std::memcpy(&value, take(sizeof value).data, sizeof value);
    return value;
  }
  int next_int() { return static_cast<int>(next()); }
  Bytes take(size_t count) {
    if (count > rest_.size) throw Unfit{};
    rest_ = {rest_.data + count, rest_.size - count};
    return {rest_.data - count, count};
  }

 private:
  Bytes rest_;
};

}  // namespace fastload
