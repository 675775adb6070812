#include "render/blur.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fastload {

// Its weights depend on Pillow's use of floats.
Box box_for(float sigma) {
  const float variance = sigma * sigma / Box::kPasses;
  const float width = std::sqrt(12.0 * variance + 1), reach = std::floor((width - 1.0) / 2);
  const float excess = (2 * reach + 1) * (reach * (reach + 1) - 3 * variance);
  const float radius = reach + excess / (6 * (variance - (reach + 1) * (reach + 1)));
  constexpr uint32_t kOne = 1 << Box::kPrecision;
  const uint32_t whole_radius = radius, weight = kOne / (2 * radius + 1);
  return {static_cast<int>(whole_radius), weight, (kOne - (2 * whole_radius + 1) * weight) / 2};
}

void blur_weights(int kernel, double sigma, std::vector<float>& weights) {
  weights.clear();
  for (int i = -kernel / 2; i <= kernel / 2; ++i) {
    weights.push_back(std::exp(-0.5 * (i / sigma) * (i / sigma)));
  }
  const float total = std::accumulate(weights.begin(), weights.end(), 0.0f);
  for (float& weight : weights) weight /= total;
}

void Blurrer::prepare(int length, int kernel, double sigma) {
  blur_weights(kernel, sigma, weights_);
  const int radius = static_cast<int>(weights_.size()) / 2;
  border_sources(length, radius, BorderMode::kReflect, {0, length + 2 * radius}, sources_);
  rows_.resize(weights_.size());
}

Image Blurrer::blur_in_boxes(const PixelKernels& kernels, Box box, const Image& in,
                             Scratch& scratch) {
  const auto [width, height] = in.size;
  const int margin = box.radius + 1;
  byte_rows_.resize(box.taps());
  // The images take turns, as do two lines that repeat their ends.
  const Image images[2] = {between_.image(in.size), scratch.image(in.size)};
  constexpr int kOverrun = 8;  // The kernel writes whole vectors.
  const Image lines = lines_.image({width + 2 * margin + kOverrun, 2});
  const auto middle_of = [&](int pass) { return lines.row(pass % 2) + margin * kLanes; };
  for (int y = 0; y < height; ++y) {
    std::memcpy(middle_of(0), in.row(y), size_t{kLanes} * width);
    for (int pass = 0; pass < Box::kPasses; ++pass) {
      auto* line = reinterpret_cast<uint32_t*>(middle_of(pass));
      std::fill_n(line - margin, margin, line[0]);
      std::fill_n(line + width, margin, line[width - 1]);
      for (int k = 0; k < box.taps(); ++k) byte_rows_[k] = lines.row(pass % 2) + k * kLanes;
      kernels.box_sum(byte_rows_.data(), box, width,
                      pass + 1 < Box::kPasses ? middle_of(pass + 1) : images[0].row(y));
    }
  }
  for (int pass = 0; pass < Box::kPasses; ++pass) {
    for (int y = 0; y < height; ++y) {
      for (int k = 0; k < box.taps(); ++k) {
        byte_rows_[k] = images[pass % 2].row(std::clamp(y - margin + k, 0, height - 1));
      }
      kernels.box_sum(byte_rows_.data(), box, width, images[(pass + 1) % 2].row(y));
    }
  }
  static_assert(Box::kPasses % 2 == 1);
  return images[1];
}

Image Blurrer::blur(const PixelKernels& kernels, const Step& step, const Image& in,
                    Scratch& scratch) {
  if (!step.kernel.width) return blur_in_boxes(kernels, box_for(step.amount), in, scratch);
  const int count = in.size.width * kLanes;
  const auto sum_into = [&](float* out) {
    kernels.weighted_sum(rows_.data(), weights_.data(), static_cast<int>(rows_.size()), count, out);
  };
  const Image between = between_.image(in.size, true);
  prepare(in.size.width, step.kernel.width, step.amount);
  line_.resize(sources_.size() * kLanes);
  for (size_t k = 0; k < rows_.size(); ++k) rows_[k] = &line_[k * kLanes];
  const size_t radius = weights_.size() / 2;
  float* const middle = &line_[radius * kLanes];
  for (int y = 0; y < in.size.height; ++y) {
    if (in.floats) {
      std::copy_n(in.float_row(y), count, middle);
    } else {
      kernels.widen(in.row(y), count, middle);
    }
    for (size_t i = 0; i < radius; ++i) {
      for (const size_t place : {i, sources_.size() - 1 - i}) {
        std::copy_n(middle + sources_[place] * kLanes, kLanes, &line_[place * kLanes]);
      }
    }
    sum_into(between.float_row(y));
  }

  const Image out = scratch.image(in.size, step.backend == Backend::kFloats);
  prepare(in.size.height, step.kernel.height, step.amount);
  for (int y = 0; y < in.size.height; ++y) {
    for (size_t k = 0; k < rows_.size(); ++k) rows_[k] = between.float_row(sources_[y + k]);
    float* sums = out.floats ? out.float_row(y) : line_.data();
    sum_into(sums);
    if (!out.floats) kernels.narrow(sums, count, out.row(y));
  }
  return out;
}

}  // namespace fastload
