// The operations that crop, pad, flip and resize.
#include "plan/builder.h"

namespace fastload {
namespace {

int scaled_side(int side, int numerator, int denominator) {
  const int64_t result = int64_t{side} * numerator / denominator;
  if (result > (1 << 30)) throw Unfit{};
  return static_cast<int>(result);
}

Size shortfall(Size have, Size want) {
  return {std::max(want.width - have.width, 0), std::max(want.height - have.height, 0)};
}

template <typename Op>
Resampler resampler_of(const Op& op, Builder& image) {
  Resampler resampler = op.resampler;
  if (!op.filters.empty()) resampler.filter = op.filters.at(image.params.next_int());
  return resampler;
}

// Pads wherever the box, whose corner may be negative, reaches past the image, and crops to it.
void frame(int left, int top, Size size, const Border& border, Builder& image) {
  const auto [right, bottom] = shortfall(image.size(), {left + size.width, top + size.height});
  image.pad({std::max(-left, 0), std::max(-top, 0), right, bottom}, border);
  image.crop(std::max(left, 0), std::max(top, 0), size);
}

}  // namespace

void apply(const Resize& op, Builder& image) {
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

void apply(const Crop& op, Builder& image) { frame(op.left, op.top, op.size, {}, image); }

void apply(const CenterCrop& op, Builder& image) {
  const auto [x, y] = shortfall(image.size(), op.size);
  image.pad({x / 2, y / 2, (x + 1) / 2, (y + 1) / 2}, op.border);
  image.crop(round_even((image.size().width - op.size.width) / 2.0),
             round_even((image.size().height - op.size.height) / 2.0), op.size);
}

Size padded_size(const RandomCrop& op, Size in) {
  const auto [left, top, right, bottom] = op.padding;
  const Size padded{in.width + left + right, in.height + top + bottom};
  const auto [x, y] = op.pad_if_needed ? shortfall(padded, op.size) : Size{};
  return {padded.width + 2 * x, padded.height + 2 * y};
}

void apply(const RandomCrop& op, Builder& image) {
  const auto [left, top, right, bottom] = op.padding;
  const Size in = image.size(), padded = padded_size(op, in);
  const int x = (padded.width - in.width - left - right) / 2;
  const int y = (padded.height - in.height - top - bottom) / 2;
  // A reflection of a reflection differs from one wide reflection.
  const bool reflects = op.border.mode >= BorderMode::kReflect;
  if (op.pad_if_needed && reflects && op.library == Library::kTorchvisionV1) {
    image.pad(op.padding, op.border);
    image.pad({x, y, x, y}, op.border);
  } else if (op.pad_if_needed || left || top || right || bottom) {
    image.pad({left + x, top + y, right + x, bottom + y}, op.border);
  }
  const int crop_left = image.params.next_int();
  image.crop(crop_left, image.params.next_int(), op.size);
}

void apply(const RandomResizedCrop& op, Builder& image) {
  const int left = image.params.next_int(), top = image.params.next_int();
  image.crop(left, top, {image.params.next_int(), image.params.next_int()});
  image.resize(op.size, resampler_of(op, image));
}

void apply(const Flip& op, Builder& image) {
  const bool flips = !op.coin || image.params.next();
  image.flip(flips && op.horizontal, flips && !op.horizontal);
}

void apply(const Pad& op, Builder& image) { image.pad(op.padding, op.border); }

void apply(const Transpose&, Builder& image) {
  image.add(StepKind::kTranspose, {image.size().height, image.size().width});
}

void apply(const Frame& op, Builder& image) {
  const auto corner = [&](int spare) {
    return op.random ? image.params.next_int() : static_cast<int>(std::floor(spare / 2.0));
  };
  const int left = corner(image.size().width - op.size.width);
  frame(left, corner(image.size().height - op.size.height), op.size, op.border, image);
}

void apply(const Fit& op, Builder& image) {
  const auto [width, height] = image.size();
  const double horizontal = 1.0 * width / op.size.width, vertical = 1.0 * height / op.size.height;
  const double scale = op.pads ? std::max(horizontal, vertical) : std::min(horizontal, vertical);
  const Size box{round_even(std::trunc(scale * op.size.width)),
                 round_even(std::trunc(scale * op.size.height))};
  const auto corner = [&](int spare) {
    return static_cast<int>((op.random ? image.params.next() : 0.5) * spare);
  };
  const int left = corner(width - box.width), top = corner(height - box.height);
  if (op.pads) {
    frame(left, top, box, op.border, image);
  } else {
    image.crop(left, top, box);
  }
  image.resize(op.size, op.resampler);
}

void apply(const KeepRatio& op, Builder& image) {
  const auto [width, height] = image.size();
  const double horizontal = 1.0 * width / op.box.width, vertical = 1.0 * height / op.box.height;
  const double scale = std::max(horizontal, vertical) * op.longest +
                       std::min(horizontal, vertical) * (1 - op.longest);
  const auto side = [&](int length) {
    return round_even(length * (op.is_random() ? image.params.next() : 1.0) / scale);
  };
  const Size size{side(width), side(height)};
  image.resize(size, resampler_of(op, image));
}

}  // namespace fastload
