#include "render/opencv_resize.h"

#include <algorithm>
#include <cmath>

namespace fastload {
namespace {

constexpr int kOne = 2048;

int within(Span needs, int input) { return std::clamp(input - needs.begin, 0, needs.count - 1); }

}  // namespace

// In OpenCV's precision and order of operations.
Neighbours neighbours(const Stretch& stretch, int output, int taps, bool stops_at_edges) {
  const double scale = 1 / (stretch.out / stretch.extent);
  const auto place = static_cast<float>(stretch.offset + (output + 0.5) * scale - 0.5);
  const int before = static_cast<int>(place) - (place < static_cast<int>(place));
  float x = place - before, shares[4] = {};
  if (taps == 2) {
    if (stops_at_edges && (before < 0 || before >= stretch.in - 1)) x = 0;
    shares[0] = 1 - x;
    shares[1] = x;
  } else {
    constexpr float a = -0.75f;
    shares[0] = ((a * (x + 1) - 5 * a) * (x + 1) + 8 * a) * (x + 1) - 4 * a;
    shares[1] = ((a + 2) * x - (a + 3)) * x * x + 1;
    shares[2] = ((a + 2) * (1 - x) - (a + 3)) * (1 - x) * (1 - x) + 1;
    shares[3] = 1 - shares[0] - shares[1] - shares[2];
  }
  Neighbours found{before + 1 - taps / 2, {}};
  constexpr float kNoFraction = 0x1.8p23f;  // Adding this rounds a half to even.
  for (int k = 0; k < taps; ++k) {
    found.weights[k] = static_cast<int16_t>((shares[k] * kOne + kNoFraction) - kNoFraction);
  }
  return found;
}

// The weight of a tap beyond the edge goes to the edge.
void OpenCvResizer::arrange_columns(const Step& step, int taps, bool mirror) {
  const Span gives = step.gives.x, needs = step.needs.x;
  const int count = (gives.count + 3) / 4 * 4;
  firsts_.assign(count, 0);
  weights_.assign(size_t(count) * taps, 0);
  for (int x = 0; x < gives.count; ++x) {
    const Neighbours found = neighbours(step.horizontal, gives.begin + x, taps, true);
    const auto column = [&](int k) {
      const int input = within(needs, found.first + k);
      return mirror ? needs.count - 1 - input : input;
    };
    firsts_[x] = column(mirror ? taps - 1 : 0);
    for (int k = 0; k < taps; ++k) {
      const int tap = column(k) - firsts_[x];
      weights_[2 * (size_t(tap / 2) * count + x) + tap % 2] += found.weights[k];
    }
  }
}

Image OpenCvResizer::resize(const PixelKernels& kernels, const Step& step, bool mirror,
                            RowReader& in, Scratch& out) {
  const int taps = step.resampler.filter == Filter::kBicubic ? 4 : 2;
  const Image result = out.image(step.gives.size());
  arrange_columns(step, taps, mirror);
  const int count = static_cast<int>(firsts_.size());
  auto* ring = reinterpret_cast<int16_t*>(between_.reserve(sizeof(int16_t) * kLanes * count * 4));
  const auto place_of = [&](int row) { return ring + size_t(row % taps) * kLanes * count; };
  for (int y = 0, next = 0; y < result.size.height; ++y) {
    const Neighbours found = neighbours(step.vertical, step.gives.y.begin + y, taps, false);
    const int16_t* rows[4];
    for (int k = 0; k < taps; ++k) {
      const int row = within(step.needs.y, found.first + k);
      rows[k] = place_of(row);
      if (row < next) continue;
      if (row > next) in.skip(row - next, row_);
      kernels.taps_horizontal(in.read(1, row_).data, firsts_.data(), weights_.data(), taps, count,
                              place_of(row));
      next = row + 1;
    }
    kernels.taps_vertical(rows, found.weights, taps, kLanes * result.size.width, result.row(y));
  }
  return result;
}

}  // namespace fastload
