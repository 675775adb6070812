// What an erased box is painted with.
#pragma once

#include <algorithm>

#include "plan/plan.h"

namespace fastload {

// The floats of noise that a box of this size takes.
inline size_t noise_count(const Paint& paint, Size box) {
  if (paint.noise == Noise::kNone) return 0;
  return (paint.grey ? 1 : 3) * (paint.noise == Noise::kForEachPixel ? box.area() : 1);
}

// The part of the box that is in step.gives, counted from its corner.
inline Window erased_part(const Step& step) {
  const auto overlap = [](Span box, Span given) {
    const int begin = std::max(box.begin, given.begin);
    return Span{begin - given.begin, std::max(std::min(box.end(), given.end()) - begin, 0)};
  };
  return {overlap(step.box.x, step.gives.x), overlap(step.box.y, step.gives.y)};
}

// One erased pixel, as levels and as the values of the tensor that it was erased in.
struct Painted {
  std::array<float, 3> levels, values;
};

// Calls put(painted, x, y) for each pixel of that part.
template <typename Put>
void erase(const Step& step, Put put) {
  const Paint& paint = step.paint;
  Painted painted{paint.fill, paint.values};
  const auto read_noise = [&](size_t pixel) {
    const size_t plane = paint.grey ? 0 : step.noise.size / 3;
    for (int c = 0; c < 3; ++c) {
      std::memcpy(&painted.values[c], step.noise.data + c * plane + pixel * sizeof(float),
                  sizeof(float));
      painted.levels[c] = (painted.values[c] - paint.bias[c]) / paint.scale[c];
    }
  };
  if (paint.noise == Noise::kForEachBox) read_noise(0);
  const auto [horizontal, vertical] = erased_part(step);
  const int left = step.box.x.begin - step.gives.x.begin;
  const int top = step.box.y.begin - step.gives.y.begin;
  for (int y = vertical.begin; y < vertical.end(); ++y) {
    for (int x = horizontal.begin; x < horizontal.end(); ++x) {
      if (paint.noise == Noise::kForEachPixel) {
        read_noise(size_t(y - top) * step.box.x.count + (x - left));
      }
      put(painted, x, y);
    }
  }
}

}  // namespace fastload
