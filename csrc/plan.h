// Turns a recipe into the concrete steps for one image. Every engine gets its random choices here.
#pragma once

#include <vector>

#include "axis.h"
#include "operations.h"

namespace fastload {

enum class StepKind { kCrop, kPad, kFlip, kResize };

struct Step {
  StepKind kind = StepKind::kCrop;
  Size in, out;
  int left = 0, top = 0;                // kCrop: its origin. kPad: the border before the image.
  Border border;                        // kPad
  bool flip_x = false, flip_y = false;  // kFlip: one at most
  Stretch across, down;                 // kResize
  Resampler resampler;                  // kResize
  // The part of the output that the final image depends on, and the part of the input behind it.
  Window gives, needs;

  // Whether `gives` holds just the pixels of `needs`, so that there is nothing to compute.
  bool passes_through() const;
};

// The kinds of the steps depend on the recipe alone: a step that does not apply passes through.
struct Plan {
  std::vector<Step> steps;
  Size size;      // Of the result.
  Window window;  // The part of the source that the result depends on.
};

// The recipe cannot be applied to an image of this size, and torchvision would raise too.
struct Unfit {};

// Throws Unfit.
void draw(const std::vector<Operation>& recipe, uint64_t key, uint64_t position, Size source,
          Plan& plan);

// By how much the source could shrink before the plan would have to enlarge it. 0 if the plan
// counts source pixels: it has no filtered resize, or pads before it.
double spare_resolution(const Plan& plan);

// Makes a plan read a copy of its source, rescaled by numerator / denominator on each axis. Its
// crops become a fractional box. Throws Unfit if the plan has no resize, or pads before it.
void read_rescaled(Plan& plan, Size copy, Size numerator, Size denominator);

}  // namespace fastload
