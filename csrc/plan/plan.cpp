#include "plan/plan.h"

#include <algorithm>
#include <cmath>

namespace fastload {
namespace {

Span mirrored(Span span, int length, bool flips) {
  return flips ? Span{length - span.end(), span.count} : span;
}

bool inside(Span span, int before, int length) {
  return span.begin >= before && span.end() <= before + length;
}

Span border_inputs(int in, int before, BorderMode mode, Span wanted) {
  if (inside(wanted, before, in)) return {wanted.begin - before, wanted.count};
  std::vector<int> sources;
  border_sources(in, before, mode, wanted, sources);
  const Span used = cover(sources);
  // The edges that a reflection turns at come along, so that a GPU can work from the window alone.
  const int under = before - wanted.begin, over = wanted.end() - before - in;
  if (mode < BorderMode::kReflect) return used;
  if (std::max(under, over) >= in) return {0, in};
  const int begin = under > 0 ? 0 : used.begin;
  return {begin, (over > 0 ? in : used.end()) - begin};
}

bool is_pointwise(Adjustment adjustment) {
  return adjustment != Adjustment::kContrast && adjustment != Adjustment::kSharpness &&
         adjustment != Adjustment::kAutocontrast && adjustment != Adjustment::kEqualize;
}

Window inputs(const Step& step) {
  const auto [x, y] = step.gives;
  switch (step.kind) {
    case StepKind::kCrop:
      return {{x.begin + step.left, x.count}, {y.begin + step.top, y.count}};
    case StepKind::kPad:
      return {border_inputs(step.in.width, step.left, step.border.mode, x),
              border_inputs(step.in.height, step.top, step.border.mode, y)};
    case StepKind::kFlip:
      return {mirrored(x, step.in.width, step.flip_x), mirrored(y, step.in.height, step.flip_y)};
    case StepKind::kTranspose:
      return {y, x};
    case StepKind::kErase:
      return step.gives;
    case StepKind::kAdjust:
      return is_pointwise(step.adjustment) ? step.gives : Window::all(step.in);
    case StepKind::kWarp:
    case StepKind::kBlur:
      return Window::all(step.in);
    case StepKind::kResize:
      break;
  }
  return {resize_inputs(step.horizontal, step.resampler, x),
          resize_inputs(step.vertical, step.resampler, y)};
}

// The first step that is more than a crop or a flip.
std::vector<Step>::const_iterator first_change(const Plan& plan) {
  return std::find_if(plan.steps.begin(), plan.steps.end(), [](const Step& step) {
    return step.kind == StepKind::kPad
               ? step.in != step.out
               : step.kind != StepKind::kCrop && step.kind != StepKind::kFlip;
  });
}

// One axis of a rescaled copy: whole pixels, and the part of them that stands for the true image.
class RescaledAxis {
 public:
  RescaledAxis(int original, int copy, int numerator, int denominator)
      : numerator_(numerator), denominator_(denominator), part_{copy, 0, 0, scaled(original)} {}

  int length() const { return part_.in; }
  void flip() { part_.offset = part_.in - part_.offset - part_.extent; }
  Stretch stretched_to(int out) const { return {part_.in, out, part_.offset, part_.extent}; }

  // Takes the true image's pixels `box`, and returns where the whole pixels under them begin.
  int crop(Span box) {
    const double low = part_.offset + scaled(box.begin), extent = scaled(box.count);
    const int begin = std::clamp(static_cast<int>(low), 0, part_.in - 1);
    const int end = std::clamp(static_cast<int>(std::ceil(low + extent)), begin + 1, part_.in);
    part_ = {end - begin, 0, low - begin, extent};
    return begin;
  }

  // Adds to the true image on both sides, and returns the whole pixels that are added before it.
  int pad(int before, int after) {
    const int added = std::max(static_cast<int>(std::ceil(scaled(before) - part_.offset)), 0);
    part_.offset += added - scaled(before);
    part_.extent += scaled(before + after);
    part_.in = std::max(part_.in + added, static_cast<int>(std::ceil(part_.offset + part_.extent)));
    return added;
  }

  // Starts anew, with a true image of this many pixels.
  void replace(int pixels) {
    part_ = {std::max(static_cast<int>(std::ceil(scaled(pixels))), 1), 0, 0, scaled(pixels)};
  }

  double offset() const { return part_.offset; }

  // In this order, so that the whole original scales to exactly the whole copy.
  double scaled(int pixels) const {
    return static_cast<double>(pixels) * numerator_ / denominator_;
  }

 private:
  int numerator_, denominator_;
  Stretch part_;
};

}  // namespace

bool Step::passes_through() const {
  switch (kind) {
    case StepKind::kCrop:
      return true;
    case StepKind::kPad:
      return inside(gives.x, left, in.width) && inside(gives.y, top, in.height);
    case StepKind::kFlip:
      return !flip_x && !flip_y;
    case StepKind::kResize:
      return horizontal.identity() && vertical.identity();
    default:
      return false;
  }
}

bool Step::goes_down_first() const {
  const int64_t fewer_rows = in.height - out.height;
  if (fewer_rows <= 0 || resampler.down_first == DownFirst::kNever) return false;
  return resampler.down_first == DownFirst::kForSlivers
             ? in.height > int64_t{100} * in.width
             : fewer_rows > 2 * (int64_t{in.width} - out.width);
}

void trace_windows(Plan& plan) {
  plan.window = Window::all(plan.size);
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    step->gives = plan.window;
    step->needs = plan.window = inputs(*step);
  }
}

double spare_resolution(const Plan& plan) {
  const auto step = first_change(plan);
  if (step == plan.steps.end() || step->kind != StepKind::kResize || step->resampler.nearest()) {
    return 0;
  }
  return std::min(step->horizontal.scale(), step->vertical.scale());
}

void read_copy(Plan& plan, Size original, Size copy, int reduction) {
  if (copy == original && reduction <= 1) return;
  const Size numerator = reduction > 1 ? Size{1, 1} : copy;
  const Size denominator = reduction > 1 ? Size{reduction, reduction} : original;
  const auto resizes = [](const Step& step) { return step.kind == StepKind::kResize; };
  if (std::none_of(plan.steps.begin(), plan.steps.end(), resizes)) throw Unfit{};
  RescaledAxis x(original.width, copy.width, numerator.width, denominator.width);
  RescaledAxis y(original.height, copy.height, numerator.height, denominator.height);
  for (Step& step : plan.steps) {
    const Size added{step.out.width - step.in.width, step.out.height - step.in.height};
    step.in = {x.length(), y.length()};
    if (step.kind == StepKind::kResize) {
      step.horizontal = x.stretched_to(step.out.width);
      step.vertical = y.stretched_to(step.out.height);
      break;
    }
    if (step.kind == StepKind::kCrop) {
      step.left = x.crop({step.left, step.out.width});
      step.top = y.crop({step.top, step.out.height});
    }
    if (step.kind == StepKind::kPad) {
      step.left = x.pad(step.left, added.width - step.left);
      step.top = y.pad(step.top, added.height - step.top);
    }
    if (step.kind == StepKind::kWarp) {
      const Homography to_copy{x.scaled(1), 0, x.offset(), 0, y.scaled(1), y.offset(), 0, 0, 1};
      const Homography to_true{1 / x.scaled(1), 0, 0, 0, 1 / y.scaled(1), 0, 0, 0, 1};
      step.matrix = product(to_copy, product(step.matrix, to_true));
      x.replace(step.out.width);
      y.replace(step.out.height);
    }
    if (step.kind == StepKind::kTranspose) std::swap(x, y);
    if (step.kind == StepKind::kBlur || step.kind == StepKind::kErase) throw Unfit{};
    if (step.flip_x) x.flip();
    if (step.flip_y) y.flip();
    step.out = {x.length(), y.length()};
  }
  trace_windows(plan);
}

}  // namespace fastload
