#include "render/writer.h"

#include <algorithm>
#include <numeric>

namespace fastload {

Writer::Writer(const Kernels& kernels, Levels levels, bool channels_last, int channels)
    : kernels_(kernels),
      levels_(std::move(levels)),
      channels_(channels),
      channels_last_(channels_last && channels > 1) {
  if (!kernels.evaluate || levels_.element_bytes != sizeof(float)) return;
  // torchvision v1 divides by 255, v2 multiplies by the rounded inverse, and either may not scale.
  constexpr float kInverse = static_cast<float>(1.0 / 255);
  constexpr float kRemainder = static_cast<float>(1.0 / 255 - double{kInverse});
  by_formula_ = fit_formula(kInverse, kRemainder) || fit_formula(kInverse, 0) ||
                fit_formula(1, 0) || fit_formula(1, 0, true);
}

bool Writer::fit_formula(float high, float low, bool multiplies) {
  for (int channel = 0; channel <= kAllChannels; ++channel) {
    Formula& formula = formulas_[channel];
    formula.high = high;
    formula.low = low;
    formula.multiplies = multiplies;
    for (int i = 0; i < Formula::kPeriod; ++i) {
      const int c = channel == kAllChannels ? i % 3 : channel;
      formula.mean[i] = levels_.mean[c];
      formula.deviation[i] = levels_.deviation[c];
    }
  }
  uint8_t ramp[256];
  std::iota(ramp, ramp + 256, 0);
  float values[3][256];
  for (int c = 0; c < 3; ++c) kernels_.evaluate(ramp, 256, formulas_[c], false, values[c]);
  return std::memcmp(values, levels_.table.data(), sizeof values) == 0;
}

template <typename Element>
void Writer::look_up(const uint8_t* levels, size_t count, int channel, uint8_t* out) const {
  const Element* table = reinterpret_cast<const Element*>(levels_.table.data());
  Element* __restrict values = reinterpret_cast<Element*>(out);
  if (channel != kAllChannels) {
    for (size_t i = 0; i < count; ++i) values[i] = table[channel * 256 + levels[i]];
    return;
  }
  for (size_t i = 0; i < count; i += 3) {
    for (int c = 0; c < 3; ++c) values[i + c] = table[c * 256 + levels[i + c]];
  }
}

void Writer::convert(const uint8_t* levels, size_t count, int channel, bool bypass_cache,
                     uint8_t* out) const {
  if (by_formula_) {
    kernels_.evaluate(levels, count, formulas_[channel], bypass_cache,
                      reinterpret_cast<float*>(out));
  } else if (levels_.table.empty()) {
    std::memcpy(out, levels, count);
  } else if (levels_.element_bytes == 1) {
    look_up<uint8_t>(levels, count, channel, out);
  } else if (levels_.element_bytes == 2) {
    look_up<uint16_t>(levels, count, channel, out);
  } else if (levels_.element_bytes == 4) {
    look_up<uint32_t>(levels, count, channel, out);
  } else {
    look_up<uint64_t>(levels, count, channel, out);
  }
}

void Writer::write_floats(const Image& image, bool mirror, float* out) const {
  const auto [width, height] = image.size;
  const size_t pixel_step = channels_last_ ? 3 : 1;
  const size_t channel_step = channels_last_ ? 1 : image.size.area();
  for (int y = 0; y < height; ++y) {
    for (int c = 0; c < channels_; ++c) {
      const float* levels = image.float_row(y) + c;
      float* __restrict values = out + c * channel_step + y * pixel_step * width;
      const float scale = levels_.scale[c], bias = levels_.bias[c];
      for (int x = 0; x < width; ++x) {
        values[x * pixel_step] = levels[(mirror ? width - 1 - x : x) * kLanes] * scale + bias;
      }
    }
  }
}

// The line is a rounding error from the table, which has the transform's own values.
void Writer::write_filled(const Image& image, bool mirror, float* out) const {
  const auto* table = reinterpret_cast<const float*>(levels_.table.data());
  const auto [width, height] = image.size;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const float* levels = image.float_row(y) + (mirror ? width - 1 - x : x) * kLanes;
      Triple values;
      for (int c = 0; c < 3; ++c) {
        const int whole = static_cast<int>(std::clamp(levels[c], 0.f, 255.f));
        values[c] = whole == levels[c] ? table[c * 256 + whole] : value_of(levels[c], c);
      }
      put(values, x, y, image.size, reinterpret_cast<uint8_t*>(out));
    }
  }
}

void Writer::write(const Image& image, bool mirror, bool is_filled, MemoryHints hints,
                   Scratch& scratch, uint8_t* out) const {
  if (image.floats && is_filled && !levels_.table.empty()) {
    return write_filled(image, mirror, reinterpret_cast<float*>(out));
  }
  if (image.floats) return write_floats(image, mirror, reinterpret_cast<float*>(out));
  const auto lay_out = channels_last_ ? kernels_.pack : kernels_.split;
  if (levels_.table.empty() && channels_ == 3) return lay_out(image, mirror, out);

  // Sixteen rows stay in the first-level cache, and fill whole cache lines at any width.
  constexpr int kRows = 16;
  const size_t width = image.size.width, area = image.size.area(), element = levels_.element_bytes;
  uint8_t* levels = scratch.reserve(kRows * width * 3);
  // A little at a time, because a burst of prefetches waits as a load does.
  const size_t share = hints.upcoming.size / (3 * (image.size.height / kRows + 1)) + 64;
  size_t fetched = 0;
  const auto fetch_ahead = [&] {
    const size_t end = std::min(fetched + share, hints.upcoming.size);
    for (; fetched < end; fetched += 64) __builtin_prefetch(hints.upcoming.data + fetched, 0, 2);
  };
  for (int y = 0; y < image.size.height; y += kRows) {
    const Image rows = image.rows({y, std::min(kRows, image.size.height - y)});
    const size_t count = rows.size.area();
    fetch_ahead();
    lay_out(rows, mirror, levels);
    if (channels_last_) {
      convert(levels, count * 3, kAllChannels, hints.bypass_cache, out + y * width * 3 * element);
      continue;
    }
    for (int c = 0; c < channels_; ++c) {
      fetch_ahead();
      convert(levels + c * count, count, c, hints.bypass_cache,
              out + (c * area + y * width) * element);
    }
  }
  finish(hints);
}

void Writer::write(const Planes& rows, int y, Size size, MemoryHints hints, uint8_t* out) const {
  for (int c = 0; c < channels_; ++c) {
    const size_t first = c * size.area() + int64_t{y} * size.width;
    convert(rows.data[c], rows.size.area(), c, hints.bypass_cache,
            out + first * levels_.element_bytes);
  }
}

void Writer::finish(MemoryHints hints) const {
  if (by_formula_ && hints.bypass_cache) kernels_.fence();
}

}  // namespace fastload
