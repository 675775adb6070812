#include "render/resample.h"

#include <algorithm>
#include <cmath>

namespace fastload {
namespace {

// Rows go from the decoder to the first pass in strips that stay in the cache.
constexpr int kStripRows = 16, kPlaneStripRows = 8;

template <typename Level>
void horizontal_floats(const Image& in, const Taps& taps, const Image& out) {
  for (int y = 0; y < out.size.height; ++y) {
    const Level* row = reinterpret_cast<const Level*>(in.row(y));
    for (int x = 0; x < out.size.width; ++x) {
      const Level* pixels = row + taps.first[x] * kLanes;
      const double* weights = &taps.weights[static_cast<size_t>(x) * taps.count];
      float sums[kLanes] = {};
      for (int k = 0; k < taps.count; ++k) {
        for (int c = 0; c < kLanes; ++c)
          sums[c] += static_cast<float>(weights[k]) * pixels[k * kLanes + c];
      }
      std::copy_n(sums, kLanes, out.float_row(y) + x * kLanes);
    }
  }
}

void vertical_floats(const Image& in, const Taps& taps, int y, float* __restrict sums) {
  const int length = in.size.width * kLanes;
  std::fill_n(sums, length, 0.0f);
  for (int k = 0; k < taps.count; ++k) {
    const auto weight = static_cast<float>(taps.weights[static_cast<size_t>(y) * taps.count + k]);
    const float* levels = in.float_row(taps.first[y] + k);
    for (int i = 0; i < length; ++i) sums[i] += weight * levels[i];
  }
}

void round_to_bytes(const float* levels, int count, uint8_t* __restrict out) {
  constexpr float kNoFraction = 0x1.8p23f;  // Adding this rounds a half to even, as torch does.
  for (int i = 0; i < count; ++i) {
    const int level = static_cast<int>((levels[i] + kNoFraction) - kNoFraction);
    out[i] = static_cast<uint8_t>(std::clamp(level, 0, 255));
  }
}

bool rounds_each_pass(const Resampler& resampler) {
  return resampler.arithmetic == Arithmetic::kBytes;
}

}  // namespace

template <typename Pass>
Image Resizer::horizontal(const Step& step, RowReader& in, bool floats, Pass pass) {
  const int rows = step.needs.y.count;
  const Image between = between_.image({step.gives.x.count, rows}, floats);
  for (int y = 0; y < rows; y += kStripRows) {
    const int count = std::min(kStripRows, rows - y);
    pass(in.read(count, strip_), between.rows({y, count}));
  }
  return between;
}

Image Resizer::resize(const Kernels& kernels, const Step& step, RowReader& in, Scratch& out) {
  const Image result =
      out.image(step.gives.size(), step.resampler.arithmetic == Arithmetic::kFloats);
  return rounds_each_pass(step.resampler) ? resize_bytes(kernels, step, in, result)
                                          : resize_floats(step, in, result);
}

Image Resizer::resize_bytes(const Kernels& kernels, const Step& step, RowReader& in,
                            const Image& result) {
  make_fixed_taps(step.horizontal, step.resampler, step.gives.x, taps_, horizontal_);
  make_fixed_taps(step.vertical, step.resampler, step.gives.y, taps_, vertical_);
  kernels.arrange(horizontal_, arranged_);
  const auto pass_horizontal = [&](const Image& from, const Image& to) {
    kernels.resample_horizontal(from, arranged_, to);
  };
  if (step.goes_down_first()) {
    const Image between = between_.image({step.needs.x.count, step.gives.y.count});
    kernels.resample_vertical(in.read(step.needs.y.count, strip_), vertical_, between);
    pass_horizontal(between, result);
  } else {
    kernels.resample_vertical(horizontal(step, in, false, pass_horizontal), vertical_, result);
  }
  return result;
}

Image Resizer::resize_floats(const Step& step, RowReader& in, const Image& result) {
  make_taps(step.horizontal, step.resampler, step.gives.x, taps_);
  const Image between = horizontal(step, in, true, [&](const Image& from, const Image& to) {
    (from.floats ? horizontal_floats<float> : horizontal_floats<uint8_t>)(from, taps_, to);
  });
  make_taps(step.vertical, step.resampler, step.gives.y, taps_);
  float* unrounded = strip_.image({result.size.width, 1}, true).float_row(0);
  for (int y = 0; y < result.size.height; ++y) {
    vertical_floats(between, taps_, y, result.floats ? result.float_row(y) : unrounded);
    if (!result.floats) round_to_bytes(unrounded, result.size.width * kLanes, result.row(y));
  }
  return result;
}

bool Resizer::start_planes(const Kernels& kernels, const Step& step, bool mirror, RowReader& in) {
  constexpr double kMostScale = 4;  // Saves making taps that would not fit.
  if (!kernels.planes || !in.has_planes() || !rounds_each_pass(step.resampler) ||
      step.goes_down_first() || step.horizontal.scale() > kMostScale) {
    return false;
  }
  make_fixed_taps(step.horizontal, step.resampler, step.gives.x, taps_, horizontal_);
  if (!kernels.planes->arrange(horizontal_, mirror, plane_taps_)) return false;
  make_fixed_taps(step.vertical, step.resampler, step.gives.y, taps_, vertical_);
  const int rows = step.needs.y.count;
  for (int y = 0; y < rows; y += kPlaneStripRows) {
    const Planes strip = in.read_planes(std::min(kPlaneStripRows, rows - y), strip_);
    if (!y) planes_ = between_.planes({step.gives.x.count, rows}, strip.count());
    kernels.planes->horizontal(strip, plane_taps_, planes_.rows({y, strip.size.height}));
  }
  return true;
}

Planes Resizer::finish_planes(const Kernels& kernels, Span rows) {
  Planes result = strip_.planes({planes_.size.width, rows.count}, planes_.count());
  result.stride = result.size.width;
  kernels.planes->vertical(planes_, vertical_, rows.begin, result);
  return result;
}

void Resizer::trim() {
  strip_.trim();
  between_.trim();
}

}  // namespace fastload
