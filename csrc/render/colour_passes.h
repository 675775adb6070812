// The colour changes that mix channels or neighbours, rounded as Pillow or torch does. See
// pixel_passes.h.
#pragma once

#include "render/pixel_vectors.h"

namespace fastload {
namespace {

template <typename Change>
[[gnu::flatten]] void map_pixels(const Image in, const Image out, Change change) {
  const auto run = [change](const Image from, const Image to) {
    for (int y = 0; y < from.size.height; ++y) {
      for (int x = 0; x < from.size.width; x += kWidth) store(change(load(from, x, y)), to, x, y);
    }
  };
  // Bytes get a loop that has no tests for floats.
  in.floats || out.floats ? run(in, out)
                          : run({in.data, in.stride, in.size}, {out.data, out.stride, out.size});
}

typedef double Doubles __attribute__((vector_size(8 * kWidth)));

// base + term * factor with one rounding, as torch's add() has it where the processor can.
inline Floats fused(Floats base, Floats term, float factor) {
  const Doubles product = FASTLOAD_CONVERT(term, Doubles) * double{factor};
  return FASTLOAD_CONVERT(product + FASTLOAD_CONVERT(base, Doubles), Floats);
}

inline Floats grey(const Rgb& pixels, Blend how) {
  const Floats r = pixels.c[0], g = pixels.c[1], b = pixels.c[2];
  if (how.backend == Backend::kPillow) {  // Every sum here is a whole number that a float holds.
    return truncated((r * 19595.0f + g * 38470.0f + b * 7471.0f + 32768.0f) * 0x1p-16f);
  }
  if (how.is_v2) return truncated(fused(fused(r * 0.2989f, g, 0.587f), b, 0.114f));
  const Floats level = r * 0.2989f + g * 0.587f + b * 0.114f;
  return how.backend == Backend::kBytes ? truncated(level) : level;
}

inline Floats blended(Floats base, Floats level, Blend how) {
  const Floats result = how.backend != Backend::kBytes ? base + (level - base) * how.factor
                        : how.is_v2                    ? fused(level * how.factor, base, how.rest)
                                                       : level * how.factor + base * how.rest;
  return clamped(result, 0.0f, 255.0f);
}

double mean_grey(const Image& in, Blend how) {
  double sums[kWidth] = {};
  for (int y = 0; y < in.size.height; ++y) {
    Floats row{};
    for (int x = 0; x < in.size.width; x += kWidth) {
      row += lane_numbers() + x < in.size.width ? grey(load(in, x, y), how) : Floats{};
    }
    for (int i = 0; i < kWidth; ++i) sums[i] += row[i];
  }
  for (int i = 1; i < kWidth; ++i) sums[0] += sums[i];
  return sums[0] / in.size.area();
}

void blend(const Image& in, float base, Blend how, const Image& out) {
  map_pixels(in, out, [=](Rgb pixels) {
    for (Floats& level : pixels.c) level = blended(Floats{} + base, level, how);
    return pixels;
  });
}

void saturate(const Image& in, Blend how, const Image& out) {
  map_pixels(in, out, [=](Rgb pixels) {
    const Floats base = grey(pixels, how);
    for (Floats& level : pixels.c) level = blended(base, level, how);
    return pixels;
  });
}

struct Hsv {
  Floats sixths, saturation, value;  // The hue is from -1 to 5.
};

inline Hsv to_hsv(const Rgb& pixels) {
  const Floats r = pixels.c[0], g = pixels.c[1], b = pixels.c[2];
  const Floats high = most(r, most(g, b)), range = high - least(r, least(g, b));
  const Floats one = Floats{} + 1.0f, divisor = range > 0.0f ? range : one;
  const Floats first = r == high ? b : g == high ? r : g;
  const Floats second = r == high ? g : g == high ? b : r;
  const Floats start = r == high ? Floats{} : g == high ? one * 2.0f : one * 4.0f;
  return {start + ((high - first) / divisor - (high - second) / divisor),
          range / (high > 0.0f ? high : one), high};
}

// The hue is from 0 to 6.
inline Rgb to_rgb(const Hsv& hsv) {
  Rgb result;
  for (int c = 0; c < 3; ++c) {
    Floats place = hsv.sixths + float(5 - 2 * c);
    place = place >= 6.0f ? place - 6.0f : place;
    const Floats fall = clamped(least(place, 4.0f - place), 0.0f, 1.0f);
    result.c[c] = hsv.value * (1.0f - hsv.saturation * fall);
  }
  return result;
}

// share * 255 rounded down, where the product in floats might round up.
inline Floats as_byte(Floats share) {
  const Floats guess = truncated(share * 255.0f);
  return guess + to_floats(share * 256.0f - guess < share);
}

// The next two are Pillow's conversions to and from HSV bytes, which they keep in an Rgb. Where
// Pillow rounds in floats or in doubles, and that can decide a level, so do they.
inline Rgb to_hsv_bytes(const Rgb& pixels) {
  const Floats r = pixels.c[0], g = pixels.c[1], b = pixels.c[2], zero{}, one = zero + 1.0f;
  const Floats high = most(r, most(g, b)), range = high - least(r, least(g, b));
  const Floats first = r == high ? b : g == high ? r : g;
  const Floats second = r == high ? g : g == high ? b : r;
  const Floats start = r == high ? zero : g == high ? one * 2.0f : one * 4.0f;
  const Floats share = (high - most(first, second)) / most(range, one);
  const Floats sixths = first <= second ? (start + 1.0f) - share : (start - 1.0f) + share;
  const Doubles turn = FASTLOAD_CONVERT(sixths, Doubles) * (1.0 / 6) +
                       FASTLOAD_CONVERT(sixths < 0.0f ? one : zero, Doubles);
  return {{as_byte(FASTLOAD_CONVERT(turn, Floats)), as_byte(range / most(high, one)), high}};
}

inline Rgb from_hsv_bytes(const Rgb& hsv, int hue_shift) {
  const Ints hue = (to_ints(hsv.c[0]) + hue_shift) & 255;
  const Floats saturation = hsv.c[1] / 255.0f, high = hsv.c[2], zero{};
  const Floats place = to_floats(hue) * 6.0f;
  const Ints sector = to_ints((place + 0.5f) * (1.0f / 255));
  const Floats along = (place - to_floats(sector) * 255.0f) / 255.0f;
  const Ints falls = (sector & 1) != 0;
  const Doubles loss = FASTLOAD_CONVERT(falls ? saturation * along : saturation, Doubles) *
                       (1.0 - FASTLOAD_CONVERT(falls ? zero : along, Doubles));
  const Doubles level = FASTLOAD_CONVERT(high, Doubles) * (1.0 - loss) + 0.5;
  const Floats middle = to_floats(FASTLOAD_CONVERT(level, Ints));
  const Floats low = high * (1.0f - saturation) + 0.5f;

  // A channel has one level in two neighbouring sectors, and the middle one on either side of them.
  const auto by_sector = [=](int first_sector, Floats within, Floats opposite) {
    const Ints past = sector - first_sector;
    return (past & ~1) == 0 ? within : (past == -1) | (past == 2) ? middle : opposite;
  };
  return {{by_sector(2, low, high), by_sector(1, high, low), by_sector(3, high, low)}};
}

void turn_hue(const Image& in, Backend backend, double turns, const Image& out) {
  if (backend == Backend::kPillow) {
    const int shift = static_cast<int>(turns * 255);
    // In one loop, the chain of dependent instructions is too long for the processor to overlap.
    map_pixels(in, out, [](const Rgb& pixels) { return to_hsv_bytes(pixels); });
    return map_pixels(out, out, [=](const Rgb& hsv) { return from_hsv_bytes(hsv, shift); });
  }
  const float shift = static_cast<float>(turns * 6);
  const float scale = backend == Backend::kBytes ? 255.999f / 255 : 1;
  map_pixels(in, out, [=](Rgb pixels) {
    Hsv hsv = to_hsv(pixels);
    hsv.sixths += shift;
    hsv.sixths -= 6.0f * floored(hsv.sixths / 6.0f);
    hsv.value *= scale;
    return to_rgb(hsv);
  });
}

// A blend with a 3 x 3 mean whose centre counts five times. An outermost pixel is its own mean.
void sharpen(const Image& source, Blend how, const Image& target) {
  const Image in = source, out = target;
  const auto [width, height] = in.size;
  const auto sharpened = [how](Floats mean, Floats level) {
    if (!how.is_v2) return blended(mean, level, how);
    return clamped(fused(level, mean - level, how.rest), 0.0f, 255.0f);
  };
  for (int y = 0; y < height; ++y) {
    Rgb first = load(in, 0, y);
    for (Floats& level : first.c) level = sharpened(level, level);
    store(first, out, 0, y);
    for (int x = 1; x < width; x += kWidth) {
      Rgb pixels = load(in, x, y), means = pixels, sums = {};
      if (y > 0 && y < height - 1) {
        for (int k = 0; k < 9; ++k) {
          const Rgb near = load(in, x + k % 3 - 1, y + k / 3 - 1);
          for (int c = 0; c < 3; ++c) sums.c[c] += near.c[c];
        }
        for (int c = 0; c < 3; ++c) {
          Floats mean = (sums.c[c] + 4.0f * pixels.c[c]) * (1.0f / 13);
          if (!out.floats) mean = rounded(mean);
          means.c[c] = lane_numbers() + x < width - 1 ? mean : pixels.c[c];
        }
      }
      for (int c = 0; c < 3; ++c) pixels.c[c] = sharpened(means.c[c], pixels.c[c]);
      store(pixels, out, x, y);  // Any overrun is into the next row, which is written later.
    }
  }
}

}  // namespace
}  // namespace fastload
