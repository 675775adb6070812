// Applies a whole compiled transform, and the operations that choose, warp, recolour, blur and
// erase.
#include "plan/builder.h"
#include "plan/erase.h"

namespace fastload {
namespace {

double value_of(const Amount& amount, Builder& image) {
  const double* fixed = std::get_if<double>(&amount);
  return fixed ? *fixed : image.params.next();
}

void start_params(Bytes params, Builder& image) {
  image.params = ParamReader(params);
  // The file may have been replaced since its size was read.
  if (Size{image.params.next_int(), image.params.next_int()} != image.size()) throw Unfit{};
}

Step& warp(Size size, const Homography& matrix, const Sampling& sampling, Builder& image) {
  if (image.size().area() > 1 << 30) throw Unfit{};  // The kernels count pixels in 32 bits.
  Step& step = image.add(StepKind::kWarp, size);
  step.matrix = matrix;
  step.sampling = sampling;
  return step;
}

void apply(const Affine& op, Builder& image) {
  const Size in = image.size();
  const double angle = value_of(op.angle, image);
  const Point shift{value_of(op.shift_x, image), value_of(op.shift_y, image)};
  const double scale = value_of(op.scale, image);
  const Point shear{value_of(op.shear_x, image), value_of(op.shear_y, image)};
  const Point centre = op.centre.value_or(Point{in.width / 2.0, in.height / 2.0});
  Sampling sampling = op.sampling;
  if (!op.filters.empty()) sampling.filter = op.filters.at(image.params.next_int());
  Homography matrix{1, shear[0], shift[0], shear[1], 1, shift[1], 0, 0, 1};
  if (op.formula == MatrixFormula::kRotation) {
    matrix = pillow_rotation(angle, centre);
  } else if (op.formula == MatrixFormula::kTorchvisionV1) {
    matrix = torchvision_v1_affine(angle, shift, scale, shear, centre);
  } else if (op.formula == MatrixFormula::kTorchvisionV2) {
    matrix = torchvision_v2_affine(angle, shift, scale, shear, centre);
  }
  Size out = in;
  if (op.expands) {
    out = bounds(matrix, in, op.sampling.backend == Backend::kPillow ? 0 : 1e-4);
    if (op.turns_exactly && matrix[0] == 0) out = {in.height, in.width};
    matrix = starting_at(matrix, {(in.width - out.width) / 2.0, (in.height - out.height) / 2.0});
  }
  warp(out, matrix, sampling, image);
}

void apply(const Warp& op, Builder& image) {
  Homography matrix{0, 0, 0, 0, 0, 0, 0, 0, 1};
  std::copy(op.matrix.begin(), op.matrix.end(), matrix.begin());
  warp(op.size, matrix, op.sampling, image).projects = op.matrix.size() == 8;
}

void apply(const Perspective& op, Builder& image) {
  const auto [width, height] = image.size();
  const double right = width - 1, bottom = height - 1;
  const std::array<Point, 4> corners{{{0, 0}, {right, 0}, {right, bottom}, {0, bottom}}};
  std::array<Point, 4> moved;
  for (Point& corner : moved) corner = {image.params.next(), image.params.next()};
  warp(image.size(), between(moved, corners), op.sampling, image).projects = true;
}

void apply(const Adjust& op, Builder& image) {
  const double amount = value_of(op.amount, image);
  if (op.is_idle) return;
  Step& step = image.add(StepKind::kAdjust, image.size());
  step.adjustment = op.adjustment;
  step.backend = op.backend;
  step.amount = amount;
  step.is_v2 = op.is_v2;
}

void apply(const LookUp& op, Builder& image) {
  Step& step = image.add(StepKind::kAdjust, image.size());
  step.adjustment = Adjustment::kLookUp;
  step.look_up = &op;
}

void apply(const ShiftHsv& op, Builder& image) {
  Step& step = image.add(StepKind::kAdjust, image.size());
  step.adjustment = Adjustment::kShiftHsv;
  step.shifts = op.shifts;
}

void apply(const Fill& op, Builder& image) {
  for (const auto [left, top, right, bottom] : op.boxes) {
    Step& step = image.add(StepKind::kErase, image.size());
    step.box = {{left, right - left}, {top, bottom - top}};
    step.paint = op.paint;
  }
}

void apply(const Blur& op, Builder& image) {
  const auto [width, height] = image.size();
  if (op.kernel.width / 2 >= width || op.kernel.height / 2 >= height) throw Unfit{};
  Step& step = image.add(StepKind::kBlur, image.size());
  step.kernel = op.kernel;
  step.amount = value_of(op.sigma, image);
  step.backend = op.floats ? Backend::kFloats : Backend::kBytes;
}

void apply(const Erase& op, Builder& image) {
  ParamReader& params = image.params;
  while (params.next()) {  // Whether another box follows.
    Step& step = image.add(StepKind::kErase, image.size());
    step.box = {{params.next_int(), params.next_int()}, {params.next_int(), params.next_int()}};
    step.paint = op.paint;
    step.noise = params.take(noise_count(op.paint, step.box.size()) * sizeof(float));
  }
}

void apply(const Indices&, Builder&) {}

void apply(const Params& op, Builder& image) {
  start_params({reinterpret_cast<const uint8_t*>(op.values.data()), op.values.size()}, image);
}

void apply(const Choice& op, Builder& image) {
  for (int branch; (branch = image.params.next_int()) != kEndOfChoice;) {
    for (const Operation& inner : op.branches.at(branch)) apply_any(inner, image);
  }
}

}  // namespace

void apply_any(const AnyOperation& any, Builder& image) {
  std::visit([&](const auto& op) { apply(op, image); }, any);
}

void make_plan(const std::vector<Operation>& steps, const std::vector<Operation>& compiled,
               Bytes params, Size source, Plan& plan) {
  Builder image(plan, source);
  for (const Operation& op : steps) apply_any(op, image);
  if (params.size) start_params(params, image);
  for (const Operation& op : compiled) apply_any(op, image);
  trace_windows(plan);
}

}  // namespace fastload
