// FASTLOAD_WIDTH pixels at a time, in the vector types of GCC and Clang. See pixel_passes.h.
#pragma once

namespace fastload {
namespace {

constexpr int kWidth = FASTLOAD_WIDTH;
typedef float Floats __attribute__((vector_size(4 * kWidth)));
typedef int32_t Ints __attribute__((vector_size(4 * kWidth)));

struct Rgb {
  Floats c[3];
};

inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
inline Ints to_ints(Floats values) { return __builtin_convertvector(values, Ints); }
inline Floats truncated(Floats values) { return to_floats(to_ints(values)); }
inline Floats floored(Floats values) {
  const Floats whole = truncated(values);
  return whole + to_floats(whole > values);  // A true comparison is -1.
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

inline Rgb unpacked(Ints pixels) {
  return {{to_floats(pixels & 255), to_floats(pixels >> 8 & 255), to_floats(pixels >> 16 & 255)}};
}

inline Ints gathered_bytes(const Image& image, Ints x, Ints y) {
  int32_t pixels[kWidth];
  for (int i = 0; i < kWidth; ++i) std::memcpy(pixels + i, image.row(y[i]) + x[i] * kLanes, kLanes);
  Ints result;
  std::memcpy(&result, pixels, sizeof result);
  return result;
}

template <bool kFloats>
Rgb gathered(const Image& image, Ints x, Ints y) {
  if (!kFloats) return unpacked(gathered_bytes(image, x, y));
  Rgb result{};
  for (int i = 0; i < kWidth; ++i) {
    for (int c = 0; c < 3; ++c) result.c[c][i] = image.float_row(y[i])[x[i] * kLanes + c];
  }
  return result;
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
