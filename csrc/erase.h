// What an erased box is painted with.
#pragma once

#include <algorithm>
#include <cmath>

#include "plan.h"
#include "random.h"

namespace fastload {

// Normal deviates, by interpolating in a table of quantiles. The outermost bins are drawn exactly.
class Deviates {
 public:
  explicit Deviates(uint64_t seed) : random_(seed, 0, 0) {}

  float next() {
    const uint64_t bits = random_.bits();
    const int bin = bits % kBins;
    const float low = quantiles_[bin], share = static_cast<int32_t>(bits >> 40) * 0x1p-24f;
    const float size = bin + 1 < kBins ? low + (quantiles_[bin + 1] - low) * share : beyond(low);
    return size * (1 - static_cast<int>(bits >> 32 & 2));
  }

 private:
  static constexpr int kBins = 2048;

  // Of the absolute value.
  static const float* quantiles() {
    static const auto table = [] {
      std::array<float, kBins> result{};
      double x = 0;
      for (int i = 0; i < kBins; result[i++] = x) {
        for (int step = 0; step < 8; ++step) {  // Newton's method.
          x -=
              (std::erf(x * M_SQRT1_2) - 1.0 * i / kBins) * std::sqrt(M_PI_2) * std::exp(x * x / 2);
        }
      }
      return result;
    }();
    return table.data();
  }

  // Marsaglia's method for the tail.
  float beyond(double edge) {
    while (true) {
      const double x = std::sqrt(edge * edge - 2 * std::log(1 - random_.uniform()));
      if (random_.uniform() * x < edge) return x;
    }
  }

  Random random_;
  const float* quantiles_ = quantiles();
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
