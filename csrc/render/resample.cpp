#include "render/resample.h"

#include <algorithm>
#include <cmath>

namespace fastload {
namespace {

// Rows go from the decoder to the first pass in strips that stay in the cache.
constexpr int kStripRows = 16, kPlaneStripRows = 8;

template <typename Level>
void across_floats(const Image& in, const Taps& taps, const Image& out) {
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

void down_floats(const Image& in, const Taps& taps, int y, float* __restrict sums) {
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
  return resampler.arithmetic == Arithmetic::kBytes ||
         resampler.arithmetic == Arithmetic::kExactBytes;
}

}  // namespace

template <typename Pass>
Image Resizer::across(const Step& step, RowReader& in, bool floats, Pass pass) {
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
  make_fixed_taps(step.across, step.resampler, step.gives.x, taps_, across_);
  make_fixed_taps(step.down, step.resampler, step.gives.y, taps_, down_);
  kernels.arrange(across_, arranged_);
  const auto pass_across = [&](const Image& from, const Image& to) {
    kernels.resample_across(from, arranged_, to);
  };
  if (step.goes_down_first()) {
    const Image between = between_.image({step.needs.x.count, step.gives.y.count});
    kernels.resample_down(in.read(step.needs.y.count, strip_), down_, between);
    pass_across(between, result);
  } else {
    kernels.resample_down(across(step, in, false, pass_across), down_, result);
  }
  return result;
}

Image Resizer::resize_floats(const Step& step, RowReader& in, const Image& result) {
  make_taps(step.across, step.resampler, step.gives.x, taps_);
  const Image between = across(step, in, true, [&](const Image& from, const Image& to) {
    (from.floats ? across_floats<float> : across_floats<uint8_t>)(from, taps_, to);
  });
  make_taps(step.down, step.resampler, step.gives.y, taps_);
  float* unrounded = strip_.image({result.size.width, 1}, true).float_row(0);
  for (int y = 0; y < result.size.height; ++y) {
    down_floats(between, taps_, y, result.floats ? result.float_row(y) : unrounded);
    if (!result.floats) round_to_bytes(unrounded, result.size.width * kLanes, result.row(y));
  }
  return result;
}

bool Resizer::start_planes(const Kernels& kernels, const Step& step, bool mirror, RowReader& in) {
  constexpr double kMostScale = 4;  // Saves making taps that would not fit.
  if (!kernels.planes || !in.has_planes() || !rounds_each_pass(step.resampler) ||
      step.goes_down_first() || step.across.scale() > kMostScale) {
    return false;
  }
  make_fixed_taps(step.across, step.resampler, step.gives.x, taps_, across_);
  if (!kernels.planes->arrange(across_, mirror, plane_taps_)) return false;
  make_fixed_taps(step.down, step.resampler, step.gives.y, taps_, down_);
  const int rows = step.needs.y.count;
  for (int y = 0; y < rows; y += kPlaneStripRows) {
    const Planes strip = in.read_planes(std::min(kPlaneStripRows, rows - y), strip_);
    if (!y) planes_ = between_.planes({step.gives.x.count, rows}, strip.count());
    kernels.planes->across(strip, plane_taps_, planes_.rows({y, strip.size.height}));
  }
  return true;
}

Planes Resizer::finish_planes(const Kernels& kernels, Span rows) {
  Planes result = strip_.planes({planes_.size.width, rows.count}, planes_.count());
  result.stride = result.size.width;
  kernels.planes->down(planes_, down_, rows.begin, result);
  return result;
}

void Resizer::trim() {
  strip_.trim();
  between_.trim();
}

}  // namespace fastload
