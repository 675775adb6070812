#include "render/adjust.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fastload {
namespace {

template <typename Visit>
void each_level(const Image& in, Visit visit) {
  for (int y = 0; y < in.size.height; ++y) {
    const auto visit_row = [&](const auto* row) {
      for (int x = 0; x < in.size.width * kLanes; x += kLanes) {
        for (int c = 0; c < 3; ++c) visit(c, row[x + c], x, y);
      }
    };
    in.floats ? visit_row(in.float_row(y)) : visit_row(in.row(y));
  }
}

// Channel c of the result is tables[c] at channel from[c], and is in its place in the table.
void apply_tables(const Image in, const uint32_t (&tables)[3][256], std::array<int, 3> from,
                  const Image out) {
  for (int y = 0; y < in.size.height; ++y) {
    const uint8_t *red = in.row(y) + from[0], *green = in.row(y) + from[1];
    const uint8_t* blue = in.row(y) + from[2];
    uint8_t* to = out.row(y);
    for (int x = 0; x < in.size.width * kLanes; x += kLanes) {
      const uint32_t pixel = tables[0][red[x]] | tables[1][green[x]] | tables[2][blue[x]];
      std::memcpy(to + x, &pixel, kLanes);
    }
  }
}

// As for OpenCV's BGR. The compiler vectorises it.
void reorder_channels(const Image in, std::array<int, 3> from, const Image out) {
  const int red = 8 * from[0], green = 8 * from[1], blue = 8 * from[2];
  for (int y = 0; y < in.size.height; ++y) {
    const uint8_t* row = in.row(y);
    uint8_t* to = out.row(y);
    for (int x = 0; x < in.size.width * kLanes; x += kLanes) {
      uint32_t pixel;
      std::memcpy(&pixel, row + x, kLanes);
      pixel = (pixel >> red & 255) | (pixel >> green & 255) << 8 | (pixel >> blue & 255) << 16;
      std::memcpy(to + x, &pixel, kLanes);
    }
  }
}

void look_up(const Image& in, const LookUp& op, const Image& out) {
  uint8_t changes = 0;
  for (int i = 0; i < 3 * 256; ++i) changes |= static_cast<uint8_t>(op.table[i] ^ i);
  if (!changes) return reorder_channels(in, op.channels, out);
  uint32_t tables[3][256];
  for (int c = 0; c < 3; ++c) {
    for (int level = 0; level < 256; ++level) {
      tables[c][level] = static_cast<uint8_t>(op.table[256 * c + level]) << 8 * c;
    }
  }
  apply_tables(in, tables, op.channels, out);
}

// Puts each level through curve(channel, level). For bytes, the result is truncated.
template <typename Curve>
void apply_curve(const Image in, const Image out, Curve curve) {
  if (out.floats) {
    std::memset(out.data, 0, out.stride * out.size.height);
    return each_level(
        in, [&](int c, float level, int x, int y) { out.float_row(y)[x + c] = curve(c, level); });
  }
  uint32_t tables[3][256];
  for (int c = 0; c < 3; ++c) {
    for (int level = 0; level < 256; ++level) {
      tables[c][level] = static_cast<uint32_t>(curve(c, level)) << 8 * c;
    }
  }
  apply_tables(in, tables, {0, 1, 2}, out);
}

float clipped(float level) { return std::clamp(level, 0.0f, 255.0f); }

void autocontrast(const Image& in, Blend how, const Image& out) {
  float low[3], high[3];
  std::fill_n(low, 3, std::numeric_limits<float>::max());
  std::fill_n(high, 3, std::numeric_limits<float>::lowest());
  each_level(in, [&](int c, float level, int, int) {
    low[c] = std::min(low[c], level);
    high[c] = std::max(high[c], level);
  });
  apply_curve(in, out, [&](int c, float level) {
    if (high[c] <= low[c]) return clipped(level);
    const float range = high[c] - low[c];
    if (how.is_v2) return clipped((level - low[c]) / (range * static_cast<float>(1.0 / 255)));
    if (how.backend != Backend::kPillow) return clipped((level - low[c]) * (1 / range * 255));
    return clipped(std::trunc(level * (255.0 / range) - low[c] * (255.0 / range)));
  });
}

void equalize(const Image& in, const Image& out) {
  const auto bin = [](auto level) {
    if constexpr (std::is_integral_v<decltype(level)>) return int{level};
    return static_cast<int>(clipped(level * (255.999f / 255)));
  };
  int64_t counts[3][256] = {};
  each_level(in, [&](int c, auto level, int, int) { ++counts[c][bin(level)]; });
  float tables[3][256];
  for (int c = 0; c < 3; ++c) {
    int brightest = 255;
    while (!counts[c][brightest]) --brightest;
    const int64_t step = (in.size.area() - counts[c][brightest]) / 255;
    int64_t below = step / 2;
    for (int level = 0; level < 256; below += counts[c][level++]) {
      tables[c][level] = step ? std::min<int64_t>(below / step, 255) : level;
    }
  }
  apply_curve(in, out, [&](int c, float level) { return tables[c][bin(level)]; });
}

void posterize(const Image& in, int bits, const Image& out) {
  const float bands = 1 << std::clamp(bits, 0, 8);
  const float band = (out.floats ? 255 : 256) / bands;  // torchvision's floats end below 1.
  apply_curve(in, out, [=](int, float level) {
    return std::clamp(std::floor(level / band), 0.0f, bands - 1) * band;
  });
}

}  // namespace

Image adjust(const PixelKernels& kernels, const Step& step, const Image& in, Scratch& scratch) {
  const Image out = scratch.image(in.size, step.backend == Backend::kFloats);
  const auto amount = static_cast<float>(step.amount);
  const Blend how{step.backend, step.is_v2, amount, static_cast<float>(1 - step.amount)};
  switch (step.adjustment) {
    case Adjustment::kBrightness:
      kernels.blend(in, 0, how, out);
      break;
    case Adjustment::kContrast: {
      const double mean = kernels.mean_grey(in, how);
      const double base = step.backend == Backend::kPillow ? std::floor(mean + 0.5) : mean;
      kernels.blend(in, base, how, out);
      break;
    }
    case Adjustment::kSaturation:
      kernels.saturate(in, how, out);
      break;
    case Adjustment::kHue:
      kernels.turn_hue(in, step.backend, step.amount, out);
      break;
    case Adjustment::kSharpness:
      kernels.sharpen(in, how, out);
      break;
    case Adjustment::kInvert:
      apply_curve(in, out, [](int, float level) { return 255 - level; });
      break;
    case Adjustment::kPosterize:
      posterize(in, static_cast<int>(amount), out);
      break;
    case Adjustment::kSolarize: {
      const double least = step.backend == Backend::kPillow ? step.amount : amount;
      apply_curve(in, out, [=](int, float level) { return level < least ? level : 255 - level; });
      break;
    }
    case Adjustment::kLiftShadows:
      apply_curve(in, out,
                  [=](int, float level) { return level < 128 ? clipped(level + amount) : level; });
      break;
    case Adjustment::kAutocontrast:
      autocontrast(in, how, out);
      break;
    case Adjustment::kEqualize:
      equalize(in, out);
      break;
    case Adjustment::kLookUp:
      look_up(in, *step.look_up, out);
      break;
    case Adjustment::kShiftHsv:
      kernels.shift_hsv(in, step.shifts, out);
      break;
  }
  return out;
}

}  // namespace fastload
