// FASTLOAD_WIDTH pixels at a time, in the vector types of GCC and Clang. See pixel_passes.h.
#pragma once

namespace fastload {
namespace {

constexpr int kWidth = FASTLOAD_WIDTH;
typedef float Floats __attribute__((vector_size(4 * kWidth)));
typedef int32_t Ints __attribute__((vector_size(4 * kWidth)));
typedef uint32_t Unsigneds __attribute__((vector_size(4 * kWidth)));

struct Rgb {
  Floats c[3];
};

inline Floats to_floats(Ints values) { return FASTLOAD_CONVERT(values, Floats); }
inline Ints to_ints(Floats values) { return FASTLOAD_CONVERT(values, Ints); }
inline Floats truncated(Floats values) { return to_floats(to_ints(values)); }
inline Floats floored(Floats values) {
#if FASTLOAD_WIDTH == 8
  return _mm256_floor_ps(values);
#else
  const Floats whole = truncated(values);
  return whole + to_floats(whole > values);  // A true comparison is -1.
#endif
}
// A half goes to the even side.
inline Floats rounded(Floats values) { return (values + 0x1.8p23f) - 0x1.8p23f; }

template <typename Vector>
Vector least(Vector a, Vector b) {
  return a < b ? a : b;
}
template <typename Vector>
Vector most(Vector a, Vector b) {
  return a > b ? a : b;
}
#if FASTLOAD_WIDTH == 8
// GCC would compare and blend where one side is a constant.
inline Floats least(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats most(Floats a, Floats b) { return _mm256_max_ps(a, b); }
#endif
// What is not a number becomes `low`.
template <typename Vector, typename Number>
Vector clamped(Vector values, Number low, Number high) {
  return least(most(values, Vector{} + low), Vector{} + high);
}

inline Ints lane_numbers() {
  Ints numbers{};
  for (int i = 0; i < kWidth; ++i) numbers[i] = i;
  return numbers;
}

inline Ints levels_of(Ints pixels, int channel) {
#if FASTLOAD_WIDTH == 8
  const Ints first_bytes{0, 4, 8, 12, 0, 4, 8, 12}, places = (first_bytes + channel) | ~255;
  if (channel) return Ints(_mm256_shuffle_epi8(__m256i(pixels), __m256i(places)));
#endif
  return pixels >> 8 * channel & 255;
}

inline Rgb unpacked(Ints pixels) {
  return {{to_floats(levels_of(pixels, 0)), to_floats(levels_of(pixels, 1)),
           to_floats(levels_of(pixels, 2))}};
}

// Where some pixels of an image of bytes are.
class Addresses {
 public:
  Addresses(const Image& image, Ints x, Ints y) : origin_(image.data) {
    const Ints pixels = y * static_cast<int32_t>(image.stride / kLanes) + x;
    std::memcpy(pixels_, &pixels, sizeof pixels);
    asm("" : "+m"(pixels_));  // Loading them back is faster than taking each from the register.
  }
  const uint8_t* operator[](int lane) const { return origin_ + ptrdiff_t{pixels_[lane]} * kLanes; }

 private:
  const uint8_t* origin_;
  int32_t pixels_[kWidth];
};

inline Ints gathered_bytes(const Image& image, Ints x, Ints y) {
  const Addresses at(image, x, y);
  Ints result{};
  for (int i = 0; i < kWidth; ++i) {
    int32_t pixel;
    std::memcpy(&pixel, at[i], kLanes);
    result[i] = pixel;
  }
  return result;
}

// For each lane, the pixel at (x, y), the one to its right, and the two below them.
inline std::array<Ints, 4> gathered_squares(const Image& image, Ints x, Ints y) {
#if FASTLOAD_WIDTH == 8
  const Addresses at(image, x, y);
  std::array<Ints, 4> square;
  for (int row = 0; row < 2; ++row) {
    const auto pair = [&](int lane) {
      return _mm256_broadcastq_epi64(load_8(at[lane] + row * image.stride));
    };
    const auto pairs = [&](int lane) {
      return _mm256_castsi256_ps(
          _mm256_blend_epi32(_mm256_blend_epi32(pair(lane), pair(lane + 1), 0x0c),
                             _mm256_blend_epi32(pair(lane + 4), pair(lane + 5), 0xc0), 0xf0));
    };
    const __m256 first = pairs(0), second = pairs(2);
    square[2 * row] = Ints(_mm256_shuffle_ps(first, second, 0x88));
    square[2 * row + 1] = Ints(_mm256_shuffle_ps(first, second, 0xdd));
  }
  return square;
#else
  return {gathered_bytes(image, x, y), gathered_bytes(image, x + 1, y),
          gathered_bytes(image, x, y + 1), gathered_bytes(image, x + 1, y + 1)};
#endif
}

inline bool any(Ints mask) {
#if FASTLOAD_WIDTH == 8
  return _mm256_movemask_epi8(__m256i(mask));
#else
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

template <bool kFloats>
Rgb gathered(const Image& image, Ints x, Ints y) {
  if (!kFloats) return unpacked(gathered_bytes(image, x, y));
  const auto channel = [&](int c) {
    Floats levels{};
    for (int i = 0; i < kWidth; ++i) levels[i] = image.float_row(y[i])[x[i] * kLanes + c];
    return levels;
  };
  return {{channel(0), channel(1), channel(2)}};
}

// Past the end of the row, the lanes hold anything.
inline Rgb load(const Image& image, int x, int y) {
  if (image.floats) {
    return gathered<true>(image, clamped(lane_numbers() + x, 0, image.size.width - 1), Ints{} + y);
  }
  Ints pixels;
  std::memcpy(&pixels, image.row(y) + x * kLanes, sizeof pixels);
  return unpacked(pixels);
}

// The image must be a Scratch's own. For bytes, the levels must be in range, and are truncated.
inline void store(const Rgb& pixels, const Image& image, int x, int y) {
  if (image.floats) {
    for (int i = 0; i < kWidth && x + i < image.size.width; ++i) {
      float* pixel = image.float_row(y) + (x + i) * kLanes;
      for (int c = 0; c < kLanes; ++c) pixel[c] = c < 3 ? pixels.c[c][i] : 0;
    }
    return;
  }
  const Ints packed = to_ints(pixels.c[0]) | to_ints(pixels.c[1]) << 8 | to_ints(pixels.c[2]) << 16;
  std::memcpy(image.row(y) + x * kLanes, &packed, sizeof packed);
}

}  // namespace
}  // namespace fastload
