// The operations of a compiled transform. fastload/_ir/operations.py documents their fields.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "base/image.h"
#include "plan/chance.h"

namespace fastload {

enum class Filter {
  kNearestPillow,
  kNearestFloor,
  kNearestExact,
  kBilinear,
  kBicubic,
  kLanczos,
  kNearestOpenCv,
  kArea
};
enum class Arithmetic { kBytes, kRoundedFloats, kFloats, kOpenCv };
enum class DownFirst { kNever, kForSlivers, kWhenHeightShrinksMost };

struct Resampler {
  Filter filter = Filter::kBilinear;
  bool antialias = true;
  Arithmetic arithmetic = Arithmetic::kBytes;
  DownFirst down_first = DownFirst::kNever;
  bool on_pillow = false;
  bool nearest() const { return filter < Filter::kBilinear || filter == Filter::kNearestOpenCv; }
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

struct Crop {
  int left = 0, top = 0;
  Size size;
};

struct CenterCrop {
  Size size;
  Border border;
};

struct RandomCrop {
  Size size;
  std::array<int, 4> padding{};
  bool pad_if_needed = false;
  Border border;
  Library library = Library::kTorchvisionV1;
};

struct RandomResizedCrop {
  Size size;
  std::array<double, 2> scale{}, ratio{}, log_ratio{};
  Resampler resampler;
  Library library = Library::kTorchvisionV1;
  std::vector<Filter> filters;
};

struct Flip {
  bool horizontal = true;
  std::optional<Coin> coin;
};

struct Pad {
  std::array<int, 4> padding{};
  Border border;
};

struct Transpose {};

// As an image's first operation, it has a palette image read as its indices.
struct Indices {};

struct Frame {
  Size size;
  Border border;
  bool random = false;
};

struct Fit {
  Size size;
  Resampler resampler;
  Border border;
  bool pads = false, random = false;
};

struct KeepRatio {
  Size box;
  Resampler resampler;
  double longest = 0;
  double zoom_probability = 0, stretch_probability = 0;
  std::array<double, 2> zoom{1, 1}, stretch{1, 1};
  bool zooms_area = false;
  std::vector<Filter> filters;
  bool is_random() const { return zoom_probability > 0 || stretch_probability > 0; }
};

enum class Backend { kPillow, kBytes, kFloats };

struct Sampling {
  Filter filter = Filter::kNearestPillow;
  Backend backend = Backend::kPillow;
  std::array<float, 3> fill{}, zero{};
  bool masks = true;
};

enum class MatrixFormula { kRotation, kTorchvisionV1, kTorchvisionV2, kTerms };

struct Affine {
  Sampling sampling;
  MatrixFormula formula = MatrixFormula::kRotation;
  Amount angle = 0.0, shift_x = 0.0, shift_y = 0.0, scale = 1.0, shear_x = 0.0, shear_y = 0.0;
  std::optional<std::array<double, 2>> centre;
  bool expands = false, turns_exactly = false;
  std::vector<Filter> filters;
};

struct Warp {
  std::vector<double> matrix;  // Of 6 or 8 terms.
  Size size;
  Sampling sampling;
};

struct Perspective {
  Sampling sampling;
  double distortion = 0;
};

enum class Adjustment {
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kSharpness,
  kInvert,
  kPosterize,
  kSolarize,
  kLiftShadows,
  kAutocontrast,
  kEqualize,
  kLookUp,
  kShiftHsv,
};

struct Adjust {
  Adjustment adjustment = Adjustment::kInvert;
  Backend backend = Backend::kPillow;
  Amount amount;
  bool is_idle = false, is_v2 = false;
};

struct LookUp {
  std::array<int, 3> channels{0, 1, 2};
  std::string table;
};

struct ShiftHsv {
  std::array<int, 3> shifts{};
};

struct Blur {
  Size kernel;  // Empty for Pillow's three box blurs.
  Amount sigma;
  bool floats = false;
};

enum class Noise { kNone, kForEachBox, kForEachPixel };

struct Paint {
  std::array<float, 3> fill{};
  Noise noise = Noise::kNone;
  bool floats = false, grey = false;
  std::array<float, 3> values{}, scale{}, bias{};
};

struct Erase {
  std::array<double, 2> scale{}, log_ratio{};
  std::array<int, 2> count{1, 1};
  Paint paint;
  Library library = Library::kTorchvisionV1;
};

struct Fill {
  std::vector<std::array<int, 4>> boxes;
  Paint paint;
};

struct Params {
  std::string values;
};

struct Operation;

struct Choice {
  std::vector<std::vector<Operation>> branches;
  Selection selection = Selection::kCoin;
  int count = 1;
  std::vector<double> weights;
  std::optional<Coin> coin;
};

using AnyOperation =
    std::variant<Resize, CenterCrop, RandomCrop, RandomResizedCrop, Flip, Pad, Transpose, Frame,
                 Fit, KeepRatio, Affine, Perspective, Adjust, Blur, Erase, Choice, Crop, Warp,
                 LookUp, ShiftHsv, Fill, Indices, Params>;

struct Operation : AnyOperation {
  using AnyOperation::AnyOperation;
};

}  // namespace fastload
