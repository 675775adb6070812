// The last pass: mirror, lay out and normalise an image into its place in the batch.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "render/kernels.h"

namespace fastload {

// What each level of each channel becomes.
struct Levels {
  int element_bytes = 1;
  // Three rows of 256 elements of any type. Empty if the levels are written as they are.
  std::vector<uint8_t> table;
  // Perhaps the table is (level / 255 - mean) / deviation, or (level - mean) * deviation. That is
  // checked before it is used.
  std::array<float, 3> mean{0, 0, 0}, deviation{1, 1, 1};
  // Levels held as floats are written as the float32 level * scale + bias.
  std::array<float, 3> scale{1, 1, 1}, bias{0, 0, 0};
};

struct MemoryHints {
  bool bypass_cache = false;  // The batch is so large that it would only push the working set out.
  Bytes upcoming;             // What this thread reads next, to be fetched while it writes.
};

class Writer {
 public:
  Writer(const Kernels& kernels, Levels levels, bool channels_last, int channels = 3);

  const Levels& levels() const { return levels_; }
  size_t bytes(Size size) const { return channels_ * size.area() * levels_.element_bytes; }
  // `is_filled` is whether an image of floats has whole levels, but for its borders and boxes.
  void write(const Image& image, bool mirror, bool is_filled, MemoryHints hints, Scratch& scratch,
             uint8_t* out) const;
  bool takes_planes() const { return !channels_last_; }
  // The rows of an image of `size` from row `y` on, which lie end to end in each plane. Call
  // finish() after the last.
  void write(const Planes& rows, int y, Size size, MemoryHints hints, uint8_t* out) const;
  void finish(MemoryHints hints) const;

  using Triple = std::array<float, 3>;
  bool has_line(const Triple& scale, const Triple& bias) const {
    return scale == levels_.scale && bias == levels_.bias;
  }
  Triple values_of(const Triple& levels) const {
    return {value_of(levels[0], 0), value_of(levels[1], 1), value_of(levels[2], 2)};
  }
  // Overwrites one pixel of a float32 result.
  void put(const Triple& values, int x, int y, Size size, uint8_t* out) const {
    const size_t pixel = size_t(y) * size.width + x;
    for (int c = 0; c < channels_; ++c) {
      reinterpret_cast<float*>(out)[channels_last_ ? pixel * 3 + c : c * size.area() + pixel] =
          values[c];
    }
  }

 private:
  static constexpr int kAllChannels = 3;

  float value_of(float level, int c) const {
    const float value = level * levels_.scale[c] + levels_.bias[c];
    // The level that stands for zero is rounded, and a border or a box must be zero all the same.
    return std::abs(value) < 5e-7f * std::abs(levels_.bias[c]) ? 0 : value;
  }
  bool fit_formula(float high, float low, bool multiplies = false);
  void convert(const uint8_t* levels, size_t count, int channel, bool bypass_cache,
               uint8_t* out) const;
  template <typename Element>
  void look_up(const uint8_t* levels, size_t count, int channel, uint8_t* out) const;
  void write_filled(const Image& image, bool mirror, float* out) const;
  void write_floats(const Image& image, bool mirror, float* out) const;

  const Kernels& kernels_;
  Levels levels_;
  int channels_;  // With 1, the red channel is written.
  bool channels_last_, by_formula_ = false;
  Formula formulas_[kAllChannels + 1];
};

}  // namespace fastload
