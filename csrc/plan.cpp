#include "plan.h"

#include <algorithm>
#include <cmath>

#include "random.h"

namespace fastload {
namespace {

// Python's round(), which takes a half to the even side.
int round_even(double value) { return static_cast<int>(std::nearbyint(std::min(value, 1e9))); }

// Appends steps to a plan, tracking the size of the image.
class Builder {
 public:
  Builder(Plan& plan, Size source) : plan_(plan) {
    plan.steps.clear();
    plan.size = source;
  }

  Size size() const { return plan_.size; }

  void crop(int left, int top, Size size) {
    if (left + size.width > plan_.size.width || top + size.height > plan_.size.height)
      throw Unfit{};
    Step& step = add(StepKind::kCrop, size);
    step.left = left;
    step.top = top;
  }

  void pad(std::array<int, 4> sides, const Border& border) {
    const auto [left, top, right, bottom] = sides;
    const Size in = size();
    if (!border.repeats && border.mode >= BorderMode::kReflect) {
      const int unused = border.mode == BorderMode::kReflect;
      if (std::max(left, right) > in.width - unused) throw Unfit{};
      if (std::max(top, bottom) > in.height - unused) throw Unfit{};
    }
    Step& step = add(StepKind::kPad, {in.width + left + right, in.height + top + bottom});
    step.left = left;
    step.top = top;
    step.border = border;
  }

  void flip(bool x, bool y) {
    Step& step = add(StepKind::kFlip, size());
    step.flip_x = x;
    step.flip_y = y;
  }

  void resize(Size size, const Resampler& resampler) {
    Step& step = add(StepKind::kResize, size);
    step.across = Stretch::whole(step.in.width, size.width);
    step.down = Stretch::whole(step.in.height, size.height);
    step.resampler = resampler;
  }

 private:
  Step& add(StepKind kind, Size out) {
    if (out.width <= 0 || out.height <= 0) throw Unfit{};
    Step& step = plan_.steps.emplace_back();
    step.kind = kind;
    step.in = plan_.size;
    step.out = plan_.size = out;
    return step;
  }

  Plan& plan_;
};

int scaled_side(int side, int numerator, int denominator) {
  const int64_t result = int64_t{side} * numerator / denominator;
  if (result > (1 << 30)) throw Unfit{};
  return static_cast<int>(result);
}

void apply(const Resize& op, Random&, Builder& image) {
  Size size = op.size;
  if (size.width == 0) {
    const auto [width, height] = image.size();
    int shorter = std::min(width, height), longer = std::max(width, height);
    if (op.short_side) {
      longer = scaled_side(op.short_side, longer, shorter);
      shorter = op.short_side;
    }
    if (op.max_side && (!op.short_side || longer > op.max_side)) {
      shorter = std::max(scaled_side(op.max_side, shorter, longer), op.keeps_a_pixel ? 1 : 0);
      longer = op.max_side;
    }
    size = width <= height ? Size{shorter, longer} : Size{longer, shorter};
    if (!op.enlarges && longer > std::max(width, height)) size = image.size();
  }
  image.resize(size, op.resampler);
}

Size shortfall(Size have, Size want) {
  return {std::max(want.width - have.width, 0), std::max(want.height - have.height, 0)};
}

void apply(const CenterCrop& op, Random&, Builder& image) {
  const auto [x, y] = shortfall(image.size(), op.size);
  image.pad({x / 2, y / 2, (x + 1) / 2, (y + 1) / 2}, op.border);
  image.crop(round_even((image.size().width - op.size.width) / 2.0),
             round_even((image.size().height - op.size.height) / 2.0), op.size);
}

void apply(const RandomCrop& op, Random& random, Builder& image) {
  const auto [left, top, right, bottom] = op.padding;
  const Size padded{image.size().width + left + right, image.size().height + top + bottom};
  const auto [x, y] = op.pad_if_needed ? shortfall(padded, op.size) : Size{};
  if (op.pads_twice) {
    image.pad(op.padding, op.border);
    image.pad({x, y, x, y}, op.border);
  } else if (op.pad_if_needed || left || top || right || bottom) {
    image.pad({left + x, top + y, right + x, bottom + y}, op.border);
  }
  const auto [free_x, free_y] = shortfall(op.size, image.size());
  const int crop_top = random.up_to(free_y);
  image.crop(random.up_to(free_x), crop_top, op.size);
}

Window random_box(const RandomResizedCrop& op, Random& random, Size in) {
  const double log_low = std::log(op.ratio[0]), log_high = std::log(op.ratio[1]);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(in.area()) * random.uniform(op.scale[0], op.scale[1]);
    const double ratio = std::exp(random.uniform(log_low, log_high));
    const int width = round_even(std::sqrt(area * ratio));
    const int height = round_even(std::sqrt(area / ratio));
    if (width > 0 && width <= in.width && height > 0 && height <= in.height) {
      const int top = random.up_to(in.height - height);
      return {{random.up_to(in.width - width), width}, {top, height}};
    }
  }
  Size box = in;
  const double ratio = static_cast<double>(in.width) / in.height;
  if (ratio < op.ratio[0]) box.height = round_even(in.width / op.ratio[0]);
  if (ratio > op.ratio[1]) box.width = round_even(in.height * op.ratio[1]);
  return {{(in.width - box.width) / 2, box.width}, {(in.height - box.height) / 2, box.height}};
}

void apply(const RandomResizedCrop& op, Random& random, Builder& image) {
  const Window box = random_box(op, random, image.size());
  image.crop(box.x.begin, box.y.begin, box.size());
  image.resize(op.size, op.resampler);
}

void apply(const RandomFlip& op, Random& random, Builder& image) {
  const bool flips = random.uniform() < op.probability;
  image.flip(flips && op.horizontal, flips && !op.horizontal);
}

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
  // The edges that a reflection turns at come along, so that DALI can work from the window alone.
  const int under = before - wanted.begin, over = wanted.end() - before - in;
  if (mode < BorderMode::kReflect) return used;
  if (std::max(under, over) >= in) return {0, in};
  const int begin = under > 0 ? 0 : used.begin;
  return {begin, (over > 0 ? in : used.end()) - begin};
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
    case StepKind::kResize:
      break;
  }
  return {resize_inputs(step.across, step.resampler, x),
          resize_inputs(step.down, step.resampler, y)};
}

// Works back from the result, so that no step computes a pixel that a later crop throws away.
void trace_windows(Plan& plan) {
  plan.window = Window::all(plan.size);
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    step->gives = plan.window;
    step->needs = plan.window = inputs(*step);
  }
}

// The first step that is more than a crop or a flip.
std::vector<Step>::const_iterator first_change(const Plan& plan) {
  return std::find_if(plan.steps.begin(), plan.steps.end(), [](const Step& step) {
    return step.kind == StepKind::kResize || (step.kind == StepKind::kPad && step.in != step.out);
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

 private:
  // In this order, so that the whole original scales to exactly the whole copy.
  double scaled(int pixels) const {
    return static_cast<double>(pixels) * numerator_ / denominator_;
  }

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
      break;
  }
  return across.identity() && down.identity();
}

void draw(const std::vector<Operation>& recipe, uint64_t key, uint64_t position, Size source,
          Plan& plan) {
  Builder image(plan, source);
  for (size_t i = 0; i < recipe.size(); ++i) {
    Random random(key, position, i);
    std::visit([&](const auto& op) { apply(op, random, image); }, recipe[i]);
  }
  trace_windows(plan);
}

double spare_resolution(const Plan& plan) {
  const auto step = first_change(plan);
  if (step == plan.steps.end() || step->kind != StepKind::kResize || step->resampler.nearest()) {
    return 0;
  }
  return std::min(step->across.scale(), step->down.scale());
}

void read_rescaled(Plan& plan, Size copy, Size numerator, Size denominator) {
  const auto resize = first_change(plan);
  if (resize == plan.steps.end() || resize->kind != StepKind::kResize) throw Unfit{};
  const Size original = plan.steps.front().in;
  RescaledAxis x(original.width, copy.width, numerator.width, denominator.width);
  RescaledAxis y(original.height, copy.height, numerator.height, denominator.height);
  for (Step& step : plan.steps) {
    step.in = {x.length(), y.length()};
    if (step.kind == StepKind::kResize) {
      step.across = x.stretched_to(step.out.width);
      step.down = y.stretched_to(step.out.height);
      break;
    }
    if (step.kind == StepKind::kCrop) {
      step.left = x.crop({step.left, step.out.width});
      step.top = y.crop({step.top, step.out.height});
    }
    if (step.flip_x) x.flip();
    if (step.flip_y) y.flip();
    step.out = {x.length(), y.length()};
  }
  trace_windows(plan);
}

}  // namespace fastload
