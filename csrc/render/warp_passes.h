// Warps, sampled as torch's grid_sample() does, or in Pillow's fixed point. See pixel_passes.h.
#pragma once

#include "render/pixel_vectors.h"

namespace fastload {
namespace {

inline Ints within(Ints x, Ints y, Size size) {
  return (x >= 0) & (x < size.width) & (y >= 0) & (y < size.height);
}

template <bool kFloats>
Rgb clamped_pixels(const Image& in, Ints x, Ints y) {
  return gathered<kFloats>(in, clamped(x, 0, in.size.width - 1), clamped(y, 0, in.size.height - 1));
}

inline Rgb filled(Ints inside, Rgb pixels, const std::array<float, 3>& fill) {
  for (int c = 0; c < 3; ++c) pixels.c[c] = inside ? pixels.c[c] : Floats{} + fill[c];
  return pixels;
}

// `sample` takes positions in the input, whose pixels have their centres at the halves.
template <typename Sample>
void each_position(const Homography& m, Size in, Window gives, const Image out, Sample sample) {
  const bool projects = m[6] != 0 || m[7] != 0;
  const float slopes[3] = {float(m[0]), float(m[3]), float(m[6])};
  for (int y = 0; y < out.size.height; ++y) {
    float starts[3];
    for (int i = 0; i < 3; ++i) {
      starts[i] = static_cast<float>(m[3 * i + 1] * (gives.y.begin + y + 0.5) + m[3 * i + 2]);
    }
    for (int x = 0; x < out.size.width; x += kWidth) {
      const Floats place = to_floats(lane_numbers() + (gives.x.begin + x)) + 0.5f;
      Floats horizontal = place * slopes[0] + starts[0], vertical = place * slopes[1] + starts[1];
      if (projects) {
        const Floats depth = place * slopes[2] + starts[2];
        horizontal /= depth;
        vertical /= depth;
      }
      store(sample(clamped(horizontal, -4.0f, in.width + 4.0f),
                   clamped(vertical, -4.0f, in.height + 4.0f)),
            out, x, y);
    }
  }
}

void warp_in_fixed_point(const Image& source, const FixedPoint& fixed, uint32_t fill, Window gives,
                         const Image& target) {
  const Image in = source, out = target;  // Which the stores cannot be taken to change.
  uint32_t terms[6];
  std::copy_n(fixed.begin(), 6, terms);
  for (int y = 0; y < out.size.height; ++y) {
    const uint32_t row = gives.y.begin + y;
    for (int x = 0; x < out.size.width; x += kWidth) {
      const Unsigneds place = Unsigneds(lane_numbers() + (gives.x.begin + x));
      const Ints horizontal = Ints(place * terms[0] + (row * terms[1] + terms[2])) >> 16;
      const Ints vertical = Ints(place * terms[3] + (row * terms[4] + terms[5])) >> 16;
      const Ints inside = within(horizontal, vertical, in.size);
      const Ints pixels = inside ? gathered_bytes(in, horizontal & inside, vertical & inside)
                                 : Ints(Unsigneds{} + fill);
      std::memcpy(out.row(y) + x * kLanes, &pixels, sizeof pixels);
    }
  }
}

// The weights of the two pixels around a position that is `t` past the first.
inline std::array<Floats, 2> weights_at(Floats t) { return {1.0f - t, t}; }

// torch reads zeros outside the image. torchvision then fades to the fill by a warped mask.
template <bool kFloats>
[[gnu::always_inline]] inline Rgb filter_as_torch(const Image& in, const Sampling& sampling,
                                                  Floats x, Floats y) {
  const Floats left = floored(x - 0.5f), top = floored(y - 0.5f);
  const auto horizontal = weights_at(x - 0.5f - left), vertical = weights_at(y - 0.5f - top);
  const Ints column = to_ints(left), row = to_ints(top);
  const auto [width, height] = in.size;
  Rgb sums{};
  Floats mask{};
  const auto add = [&](const Rgb& pixels, Floats weight) {
#pragma GCC unroll 3
    for (int c = 0; c < 3; ++c) sums.c[c] += pixels.c[c] * weight;
    mask += weight;
  };
  if (!kFloats && !any(~within(column, row, {width - 1, height - 1}))) {
    const auto square = gathered_squares(in, column, row);
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) add(unpacked(square[k]), horizontal[k % 2] * vertical[k / 2]);
    if (sampling.backend == Backend::kBytes) {  // No fill shows here.
      return {{rounded(sums.c[0]), rounded(sums.c[1]), rounded(sums.c[2])}};
    }
  } else if (any(within(column + 1, row + 1, {width + 1, height + 1}))) {
    for (int k = 0; k < 4; ++k) {
      const Ints inside = within(column + k % 2, row + k / 2, in.size);
      add(clamped_pixels<kFloats>(in, column + k % 2, row + k / 2),
          inside ? horizontal[k % 2] * vertical[k / 2] : Floats{});
    }
  }
  for (int c = 0; c < 3; ++c) {
    Floats& level = sums.c[c];
    level += (1.0f - mask) * sampling.zero[c];
    if (sampling.masks) level = level * mask + (1.0f - mask) * sampling.fill[c];
    if (sampling.backend == Backend::kBytes) level = rounded(level);
  }
  return sums;
}

template <bool kFloats>
void warp_from(const Image in, const Step& step, const Image& out) {
  const Homography& matrix = step.matrix;
  const Sampling sampling = step.sampling;
  const Window gives = step.gives;
  const auto run = [&](auto sample) { each_position(matrix, in.size, gives, out, sample); };
  if (sampling.filter == Filter::kBilinear) {
    run([=](Floats x, Floats y) { return filter_as_torch<kFloats>(in, sampling, x, y); });
  } else {
    run([&](Floats x, Floats y) {
      const Ints column = to_ints(rounded(x - 0.5f)), row = to_ints(rounded(y - 0.5f));
      return filled(within(column, row, in.size), clamped_pixels<kFloats>(in, column, row),
                    sampling.fill);
    });
  }
}

void warp(const Image& in, const Step& step, const Image& out) {
  (in.floats ? warp_from<true> : warp_from<false>)(in, step, out);
}

}  // namespace
}  // namespace fastload
