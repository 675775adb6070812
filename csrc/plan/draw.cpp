// Draws a whole recipe, and the operations that choose, warp, recolour, blur and erase.
#include <numeric>

#include "plan/builder.h"

namespace fastload {
namespace {

double value_of(const Amount& amount, Random& random) {
  const int last = static_cast<int>(amount.values.size()) - 1;
  if (last == 0) return amount.values[0];
  if (!amount.continuous) return amount.values[random.up_to(last)];
  const double place = random.uniform() * last;
  const double* pair = &amount.values[static_cast<int>(place)];
  return pair[0] + (pair[1] - pair[0]) * (place - std::floor(place));
}

Step& warp(Size size, const Homography& matrix, const Sampling& sampling, Builder& image) {
  if (image.size().area() > 1 << 30) throw Unfit{};  // The kernels count pixels in 32 bits.
  Step& step = image.add(StepKind::kWarp, size);
  step.matrix = matrix;
  step.sampling = sampling;
  step.exact = sampling.exact;
  return step;
}

void apply(const Affine& op, Random& random, Builder& image) {
  const Size in = image.size();
  const auto shift = [&](const Amount& amount, int side) {
    const double pixels = value_of(amount, random) * (op.relative ? side : 1);
    if (op.rounding == Rounding::kNone) return pixels;
    // torchvision works in float32, where a product that should be whole is.
    return op.rounding == Rounding::kNearest ? std::nearbyint(pixels)
                                             : std::trunc(pixels * (1 + 1e-7));
  };
  const double angle = value_of(op.angle, random), scale = value_of(op.scale, random);
  const double shear_x = value_of(op.shear_x, random), shear_y = value_of(op.shear_y, random);
  const double right = shift(op.shift_x, in.width), down = shift(op.shift_y, in.height);
  const Point centre = op.centre.value_or(Point{in.width / 2.0, in.height / 2.0});
  const bool stretches = scale != 1 || shear_x != 0 || shear_y != 0;
  Homography matrix;
  if (op.formula == MatrixFormula::kSlopes || (!stretches && angle == 0 && !op.centre)) {
    matrix = {1, shear_x, -right, shear_y, 1, -down, 0, 0, 1};
  } else if (!stretches && right == 0 && down == 0 && op.rounding == Rounding::kNone) {
    matrix = pillow_rotation(-angle, centre);
  } else {
    const bool is_v2 = op.formula == MatrixFormula::kTorchvisionV2;
    matrix = (is_v2 ? torchvision_v2_affine : torchvision_v1_affine)(angle, {right, down}, scale,
                                                                     {shear_x, shear_y}, centre);
  }
  Size out = in;
  if (op.expands) {
    out = bounds(matrix, in, op.sampling.backend == Backend::kPillow ? 0 : 1e-4);
    if (op.turns_exactly && matrix[0] == 0) out = {in.height, in.width};
    matrix = starting_at(matrix, {(in.width - out.width) / 2.0, (in.height - out.height) / 2.0});
  }
  warp(out, matrix, op.sampling, image);
}

void apply(const Warp& op, Random&, Builder& image) {
  Homography matrix{0, 0, 0, 0, 0, 0, 0, 0, 1};
  std::copy(op.matrix.begin(), op.matrix.end(), matrix.begin());
  warp(op.size, matrix, op.sampling, image).projects = op.matrix.size() == 8;
}

void apply(const Perspective& op, Random& random, Builder& image) {
  const auto [width, height] = image.size();
  const double right = width - 1, bottom = height - 1;
  const std::array<Point, 4> corners{{{0, 0}, {right, 0}, {right, bottom}, {0, bottom}}};
  std::array<Point, 4> moved = corners;
  for (Point& corner : moved) {
    corner[0] += (corner[0] ? -1 : 1) * random.up_to(static_cast<int>(op.distortion * (width / 2)));
    corner[1] +=
        (corner[1] ? -1 : 1) * random.up_to(static_cast<int>(op.distortion * (height / 2)));
  }
  warp(image.size(), between(moved, corners), op.sampling, image).projects = true;
}

void apply(const Adjust& op, Random& random, Builder& image) {
  Step& step = image.add(StepKind::kAdjust, image.size());
  step.adjustment = op.adjustment;
  step.backend = op.backend;
  step.amount = value_of(op.amount, random);
}

void apply(const LookUp& op, Random&, Builder& image) {
  Step& step = image.add(StepKind::kAdjust, image.size());
  step.adjustment = Adjustment::kLookUp;
  step.look_up = &op;
}

void apply(const ShiftHsv& op, Random&, Builder& image) {
  Step& step = image.add(StepKind::kAdjust, image.size());
  step.adjustment = Adjustment::kShiftHsv;
  step.shifts = op.shifts;
}

void apply(const Fill& op, Random&, Builder& image) {
  for (const auto [left, top, right, bottom] : op.boxes) {
    Step& step = image.add(StepKind::kErase, image.size());
    step.box = {{left, right - left}, {top, bottom - top}};
    step.paint = op.paint;
  }
}

void apply(const Blur& op, Random& random, Builder& image) {
  const auto [width, height] = image.size();
  if (op.kernel.width / 2 >= width || op.kernel.height / 2 >= height) throw Unfit{};
  Step& step = image.add(StepKind::kBlur, image.size());
  step.kernel = op.kernel;
  step.amount = value_of(op.sigma, random);
  step.backend = op.floats ? Backend::kFloats : Backend::kBytes;
  step.exact = op.exact;
}

void apply(const Erase& op, Random& random, Builder& image) {
  const Size in = image.size();
  const int count = op.count[0] + random.up_to(op.count[1] - op.count[0]);
  for (int box = 0; box < count; ++box) {
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = in.area() * random.uniform(op.scale[0], op.scale[1]) / count;
      const double ratio = std::exp(random.uniform(std::log(op.ratio[0]), std::log(op.ratio[1])));
      const int height = round_even(std::sqrt(area * ratio));
      const int width = round_even(std::sqrt(area / ratio));
      if (width >= in.width || height >= in.height) continue;
      Step& step = image.add(StepKind::kErase, in);
      step.box.y = {random.up_to(in.height - height), height};
      step.box.x = {random.up_to(in.width - width), width};
      step.paint = op.paint;
      step.seed = random.bits();
      break;
    }
  }
}

void apply(const Indices&, Random&, Builder&) {}

void apply(const Choice& op, Random& random, Builder& image);

void apply_any(const AnyOperation& any, Random& random, Builder& image) {
  std::visit([&](const auto& op) { apply(op, random, image); }, any);
}

void apply(const Choice& op, Random& random, Builder& image) {
  std::vector<double> weights = op.weights;
  for (int turn = 0; turn < op.count; ++turn) {
    double left = random.uniform() * std::accumulate(weights.begin(), weights.end(), 0.0);
    size_t chosen = weights.size();
    for (size_t i = 0; i < weights.size() && left >= 0; left -= weights[i++]) {
      if (weights[i] > 0) chosen = i;
    }
    if (chosen == weights.size()) throw Unfit{};
    if (!op.repeats) weights[chosen] = 0;
    for (const Operation& inner : op.branches[chosen]) apply_any(inner, random, image);
  }
}

}  // namespace

void draw(const std::vector<Operation>& recipe, uint64_t key, uint64_t position, Size source,
          Plan& plan) {
  Builder image(plan, source);
  for (size_t i = 0; i < recipe.size(); ++i) {
    Random random(key, position, i);
    apply_any(recipe[i], random, image);
  }
  trace_windows(plan);
}

}  // namespace fastload
