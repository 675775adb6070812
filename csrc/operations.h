// The geometric operations of a recipe. fastload/_recipe/operations.py documents their fields.
#pragma once

#include <array>
#include <variant>

#include "image.h"

namespace fastload {

enum class Filter { kNearestPillow, kNearestFloor, kNearestExact, kBilinear, kBicubic };
enum class Arithmetic { kBytes, kRoundedFloats, kFloats, kExactBytes };
enum class DownFirst { kNever, kForSlivers, kWhenHeightShrinksMost };

struct Resampler {
  Filter filter = Filter::kBilinear;
  bool antialias = true;
  Arithmetic arithmetic = Arithmetic::kBytes;
  DownFirst down_first = DownFirst::kNever;
  bool nearest() const { return filter < Filter::kBilinear; }
};

enum class BorderMode { kConstant, kEdge, kReflect, kSymmetric };

struct Border {
  BorderMode mode = BorderMode::kConstant;
  std::array<float, 3> fill{};
  bool floats = false;
  bool repeats = true;
};

struct Resize {
  Size size;
  int short_side = 0, max_side = 0;
  Resampler resampler;
  bool enlarges = true, keeps_a_pixel = false;
};

struct CenterCrop {
  Size size;
  Border border;
};

struct RandomCrop {
  Size size;
  std::array<int, 4> padding{};
  bool pad_if_needed = false, pads_twice = false;
  Border border;
};

struct RandomResizedCrop {
  Size size;
  std::array<double, 2> scale{}, ratio{};
  Resampler resampler;
};

struct RandomFlip {
  bool horizontal = true;
  double probability = 0.5;
};

using Operation = std::variant<Resize, CenterCrop, RandomCrop, RandomResizedCrop, RandomFlip>;

}  // namespace fastload
