// What an erased box is painted with.
#pragma once

#include <algorithm>
#include <cmath>

#include "plan.h"
#include "random.h"

namespace fastload {

// Normal deviates by Marsaglia's polar method, which gives them in pairs.
class Deviates {
 public:
  explicit Deviates(uint64_t seed) : random_(seed, 0, 0) {}

  float next() {
    if ((has_spare_ = !has_spare_) == false) return spare_;
    while (true) {
      const uint64_t bits = random_.bits();
      const float x = int32_t(bits) * 0x1p-31f, y = int32_t(bits >> 32) * 0x1p-31f;
      const float square = x * x + y * y;
      if (square >= 1 || square == 0) continue;
      const float scale = std::sqrt(-2 * std::log(square) / square);
      spare_ = y * scale;
      return x * scale;
    }
  }

 private:
  Random random_;
  float spare_ = 0;
  bool has_spare_ = false;
};

// Calls put(levels, x, y) for each pixel of the box that is in step.gives, counted from its corner.
template <typename Put>
void erase(const Step& step, Put put) {
  const Paint& paint = step.paint;
  Deviates deviates(step.seed);
  std::array<float, 3> levels = paint.fill;
  const auto draw_levels = [&] {
    float deviate = 0;
    for (int c = 0; c < 3; ++c) {
      if (c == 0 || !paint.grey) deviate = deviates.next();
      levels[c] = paint.fill[c] + paint.deviation[c] * deviate;
    }
  };
  if (paint.noise == Noise::kForEachBox) draw_levels();
  const auto [across, down] = step.gives;
  const int right = std::min(step.box.x.end(), across.end());
  const int bottom = std::min(step.box.y.end(), down.end());
  for (int y = std::max(step.box.y.begin, down.begin); y < bottom; ++y) {
    for (int x = std::max(step.box.x.begin, across.begin); x < right; ++x) {
      if (paint.noise == Noise::kForEachPixel) draw_levels();
      put(levels, x - across.begin, y - down.begin);
    }
  }
}

}  // namespace fastload
