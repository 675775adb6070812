// What a resize or a border does along one axis: which inputs each output reads, with what weight.
#pragma once

#include <vector>

#include "plan/operations.h"

namespace fastload {

// The part [offset, offset + extent) of an axis of `in` pixels, stretched over `out` pixels.
struct Stretch {
  int in = 0, out = 0;
  double offset = 0, extent = 0;

  static Stretch whole(int in, int out) { return {in, out, 0, static_cast<double>(in)}; }
  double scale() const { return extent / out; }
  bool is_whole() const { return offset == 0 && extent == in; }
  bool identity() const { return in == out && is_whole(); }
};

// Output i is the sum of weights[i * count + k] * input[first[i] + k] over k < count.
struct Taps {
  int count = 0;
  std::vector<int> first;
  std::vector<double> weights;
};

// The same in fixed point. `count` is even, and taps past the input's end have no weight.
struct FixedTaps {
  // Pillow's: the bits that a sum of 8-bit levels, with bicubic's overshoot, leaves free in 32.
  static constexpr int kPrecision = 22;
  // Vector units multiply 16 bits at most, so each weight is also split: (high << kLowBits) + low.
  // The sum of the lows' products, less its last kLowBits, then joins that of the highs' in 16
  // bits.
  static constexpr int kLowBits = 16, kHighPrecision = kPrecision - kLowBits;

  int count = 0;
  std::vector<int> first;
  std::vector<int32_t> weights;
  std::vector<int16_t> lows;
  std::vector<int8_t> highs;

  // Those of two neighbouring taps, as two 16-bit words.
  int32_t low_pair(size_t tap) const { return words(lows[tap], lows[tap + 1]); }
  int32_t high_pair(size_t tap) const { return words(highs[tap], highs[tap + 1]); }

 private:
  static int32_t words(uint16_t first, uint16_t second) { return first | uint32_t{second} << 16; }
};

// The inputs that the outputs `wanted` read.
Span resize_inputs(const Stretch& stretch, const Resampler& resampler, Span wanted);

// For a filter other than nearest. Positions count from the start of resize_inputs().
void make_taps(const Stretch& stretch, const Resampler& resampler, Span wanted, Taps& taps);
// Rounded as the resampler's library rounds them. `taps` is working memory.
void make_fixed_taps(const Stretch& stretch, const Resampler& resampler, Span wanted, Taps& taps,
                     FixedTaps& fixed);

// The input that each output of `wanted` copies.
void nearest_sources(const Stretch& stretch, Filter filter, Span wanted, std::vector<int>& sources);

// The same for an axis of `in` pixels with `before` more in front. kFill marks a constant border.
constexpr int kFill = -1;
void border_sources(int in, int before, BorderMode mode, Span wanted, std::vector<int>& sources);

// The smallest run, of at least one pixel, that holds all of `sources`.
Span cover(const std::vector<int>& sources);

}  // namespace fastload
