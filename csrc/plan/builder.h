// What the operations append their steps to.
#pragma once

#include <algorithm>
#include <cmath>

#include "plan/plan.h"

namespace fastload {

// Python's round(), which takes a half to the even side.
inline int round_even(double value) {
  return static_cast<int>(std::nearbyint(std::min(value, 1e9)));
}

// Appends steps to a plan, tracking the size of the image.
class Builder {
 public:
  Builder(Plan& plan, Size source) : plan_(plan) {
    plan.steps.clear();
    plan.size = source;
  }

  Size size() const { return plan_.size; }

  ParamReader params;  // For the random operations that follow.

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
    step.horizontal = Stretch::whole(step.in.width, size.width);
    step.vertical = Stretch::whole(step.in.height, size.height);
    step.resampler = resampler;
  }

  Step& add(StepKind kind, Size out) {
    if (out.width <= 0 || out.height <= 0) throw Unfit{};
    Step& step = plan_.steps.emplace_back();
    step.kind = kind;
    step.in = plan_.size;
    step.out = plan_.size = out;
    return step;
  }

 private:
  Plan& plan_;
};

// The size of the image that a RandomCrop is placed in.
Size padded_size(const RandomCrop& op, Size in);

void apply(const Resize& op, Builder& image);
void apply(const Crop& op, Builder& image);
void apply(const CenterCrop& op, Builder& image);
void apply(const RandomCrop& op, Builder& image);
void apply(const RandomResizedCrop& op, Builder& image);
void apply(const Flip& op, Builder& image);
void apply(const Pad& op, Builder& image);
void apply(const Transpose& op, Builder& image);
void apply(const Frame& op, Builder& image);
void apply(const Fit& op, Builder& image);
void apply(const KeepRatio& op, Builder& image);
void apply_any(const AnyOperation& op, Builder& image);

}  // namespace fastload
