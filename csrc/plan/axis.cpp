#include "plan/axis.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace fastload {
namespace {

// A filter laid over one axis. The order of its operations is Pillow's, because the last bit of a
// double can decide how a weight rounds.
class Kernel {
 public:
  Kernel(const Stretch& stretch, const Resampler& resampler)
      : stretch_(stretch), scale_(stretch.scale()), antialias_(resampler.antialias) {
    const double width = antialias_ ? std::max(scale_, 1.0) : 1.0;
    const Filter filter = resampler.filter;
    radius_ = (filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1) * width;
    if (filter == Filter::kArea) radius_ = (width + 1) / 2;
    inverse_width_ = 1 / width;
  }

  Span inputs(int output) const {
    const int begin = std::clamp(lowest(output), 0, stretch_.in - 1);
    return {begin, std::clamp(past_highest(output), begin + 1, stretch_.in) - begin};
  }

  // Adds the weights of `output` to a zeroed array whose first element stands for input `origin`.
  template <Filter kFilter>
  void weigh(int output, Span used, int origin, double* weights) const {
    const double middle = centre(output);
    const auto weight_of = [&](int input) {
      return weight<kFilter>(std::abs(input - middle + 0.5) * inverse_width_);
    };
    double total = 0;
    if (antialias_) {  // Pillow leaves out the taps beyond the border.
      for (int i = used.begin; i < used.end(); ++i) total += weights[i - origin] = weight_of(i);
    } else {  // torch repeats the edge.
      for (int i = lowest(output), end = past_highest(output); i < end; ++i) {
        const double value = weight_of(i);
        weights[std::clamp(i, used.begin, used.end() - 1) - origin] += value;
        total += value;
      }
    }
    if (total == 1) return;
    for (int i = used.begin; i < used.end(); ++i) weights[i - origin] /= total;
  }

 private:
  static int round_down(double x) {
    const int whole = static_cast<int>(x);
    return whole - (x < whole);
  }
  double centre(int output) const { return stretch_.offset + (output + 0.5) * scale_; }
  int lowest(int output) const { return round_down(centre(output) - radius_ + 0.5); }
  int past_highest(int output) const { return round_down(centre(output) + radius_ + 0.5); }

  static double sinc(double x) { return x == 0 ? 1 : std::sin(x * M_PI) / (x * M_PI); }

  template <Filter kFilter>
  double weight(double x) const {
    if (kFilter == Filter::kLanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (kFilter == Filter::kArea) return std::clamp(radius_ - x / inverse_width_, 0.0, 1.0);
    if (kFilter == Filter::kBilinear) return std::max(1 - x, 0.0);
    const double a = antialias_ ? -0.5 : -0.75;  // Keys' parameter; torch has one for each case.
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

  Stretch stretch_;
  double scale_, radius_, inverse_width_;
  bool antialias_;
};

template <Filter kFilter>
void weigh_all(const Kernel kernel, Span wanted, Span inputs, Taps& taps) {
  thread_local std::vector<Span> spans;
  spans.resize(wanted.count);
  Span* const used = spans.data();
  int count = 0;
  for (int i = 0; i < wanted.count; ++i) {
    used[i] = kernel.inputs(wanted.begin + i);
    count = std::max(count, used[i].count);
  }
  taps.count = count;
  taps.weights.assign(static_cast<size_t>(wanted.count) * count, 0);
  for (int i = 0; i < wanted.count; ++i) {
    // Near the far end the taps start early, with zero weights, so that none lies outside.
    const int origin = std::min(used[i].begin, inputs.end() - count);
    kernel.weigh<kFilter>(wanted.begin + i, used[i], origin, &taps.weights[size_t(i) * count]);
    taps.first[i] = origin - inputs.begin;
  }
}

// torch takes as many bits as leave the largest weight of the whole axis in an int16.
int torch_precision(const Taps& whole_axis) {
  const double largest = *std::max_element(whole_axis.weights.begin(), whole_axis.weights.end());
  int precision = FixedTaps::kPrecision;
  while (largest * (1 << precision) + 0.5 >= 1 << 15) --precision;
  return precision;
}

// A lower precision leaves zeros in the last bits, so the same kernels serve it.
void round_taps(const Taps& taps, int precision, FixedTaps& fixed) {
  const int count = taps.count;
  fixed.count = count + count % 2;
  fixed.first = taps.first;
  const size_t outputs = taps.first.size(), total = outputs * fixed.count;
  fixed.weights.resize(total);
  fixed.lows.resize(total);
  fixed.highs.resize(total);
  int32_t* __restrict weights = fixed.weights.data();
  const double one = 1 << precision, *values = taps.weights.data();
  const int unit = 1 << (FixedTaps::kPrecision - precision);
  for (size_t i = 0; i < outputs * count; ++i) {
    weights[i] = static_cast<int32_t>(values[i] * one + std::copysign(0.5, values[i])) * unit;
  }
  for (size_t i = outputs; count % 2 && i--;) {  // Spreads them out, from the end.
    weights[i * (count + 1) + count] = 0;
    for (int k = count; k--;) weights[i * (count + 1) + k] = weights[i * count + k];
  }
  int16_t* __restrict lows = fixed.lows.data();
  int8_t* __restrict highs = fixed.highs.data();
  for (size_t i = 0; i < total; ++i) {
    lows[i] = static_cast<int16_t>(weights[i]);
    highs[i] = static_cast<int8_t>((weights[i] - lows[i]) >> FixedTaps::kLowBits);
  }
}

int wrap(int value, int period) { return (value % period + period) % period; }

int border_source(int position, int in, BorderMode mode) {
  if (position >= 0 && position < in) return position;
  if (mode == BorderMode::kConstant) return kFill;
  if (mode == BorderMode::kEdge || in == 1) return std::clamp(position, 0, in - 1);
  const bool repeats_edge = mode == BorderMode::kSymmetric;
  const int period = repeats_edge ? 2 * in : 2 * in - 2;
  const int phase = wrap(position, period);
  return phase < in ? phase : period - phase - repeats_edge;
}

}  // namespace

Span resize_inputs(const Stretch& stretch, const Resampler& resampler, Span wanted) {
  if (stretch.identity()) return wanted;
  if (resampler.nearest()) {
    std::vector<int> sources;
    nearest_sources(stretch, resampler.filter, wanted, sources);
    return cover(sources);
  }
  const Kernel kernel(stretch, resampler);
  const int begin = kernel.inputs(wanted.begin).begin;
  return {begin, kernel.inputs(wanted.end() - 1).end() - begin};
}

void make_taps(const Stretch& stretch, const Resampler& resampler, Span wanted, Taps& taps) {
  taps.first.resize(wanted.count);
  if (stretch.identity()) {
    taps.count = 1;
    taps.weights.assign(wanted.count, 1);
    for (int i = 0; i < wanted.count; ++i) taps.first[i] = i;
    return;
  }
  const auto weigh = resampler.filter == Filter::kBilinear  ? weigh_all<Filter::kBilinear>
                     : resampler.filter == Filter::kBicubic ? weigh_all<Filter::kBicubic>
                     : resampler.filter == Filter::kLanczos ? weigh_all<Filter::kLanczos>
                                                            : weigh_all<Filter::kArea>;
  weigh(Kernel(stretch, resampler), wanted, resize_inputs(stretch, resampler, wanted), taps);
}

void make_fixed_taps(const Stretch& stretch, const Resampler& resampler, Span wanted, Taps& taps,
                     FixedTaps& fixed) {
  const bool as_pillow = resampler.on_pillow;
  make_taps(stretch, resampler, as_pillow ? wanted : Span{0, stretch.out}, taps);
  const int precision = as_pillow ? FixedTaps::kPrecision : torch_precision(taps);
  if (!as_pillow && wanted.count < stretch.out) make_taps(stretch, resampler, wanted, taps);
  round_taps(taps, precision, fixed);
}

// When an output's centre falls exactly between two inputs, rounding error decides. So each of
// these keeps its library's precision and order of operations.
void nearest_sources(const Stretch& stretch, Filter filter, Span wanted,
                     std::vector<int>& sources) {
  sources.resize(wanted.count);
  const double step = stretch.scale();
  const float scale = static_cast<float>(stretch.in) / static_cast<float>(stretch.out);
  double running = stretch.offset + step * 0.5;
  if (!stretch.is_whole()) filter = Filter::kNearestPillow;  // A rescaled copy has no ties to keep.
  for (int i = 0; i < wanted.end(); ++i, running += step) {
    if (i < wanted.begin) continue;
    int source = static_cast<int>(running);
    if (filter == Filter::kNearestFloor) source = static_cast<int>(static_cast<float>(i) * scale);
    if (filter == Filter::kNearestExact) {
      source = static_cast<int>(static_cast<float>((i + 0.5) * scale));
    }
    if (filter == Filter::kNearestOpenCv) {
      source = static_cast<int>(i * (1 / (static_cast<double>(stretch.out) / stretch.in)));
    }
    sources[i - wanted.begin] = std::min(source, stretch.in - 1);
  }
}

void border_sources(int in, int before, BorderMode mode, Span wanted, std::vector<int>& sources) {
  sources.resize(wanted.count);
  for (int i = 0; i < wanted.count; ++i) {
    sources[i] = border_source(wanted.begin + i - before, in, mode);
  }
}

Span cover(const std::vector<int>& sources) {
  int low = INT_MAX, high = kFill;
  for (const int source : sources) {
    if (source == kFill) continue;
    low = std::min(low, source);
    high = std::max(high, source);
  }
  return high == kFill ? Span{0, 1} : Span{low, high - low + 1};
}

}  // namespace fastload
