// Turns a compiled transform and its drawn parameters into the concrete steps for one image, for
// every engine.
#pragma once

#include <vector>

#include "plan/axis.h"
#include "plan/homography.h"
#include "plan/operations.h"
#include "plan/params.h"

namespace fastload {

enum class StepKind { kCrop, kPad, kFlip, kResize, kTranspose, kWarp, kAdjust, kBlur, kErase };

struct Step {
  StepKind kind = StepKind::kCrop;
  Size in, out;
  int left = 0, top = 0;                // kCrop: its origin. kPad: the border before the image.
  Border border;                        // kPad
  bool flip_x = false, flip_y = false;  // kFlip: one at most
  Stretch horizontal, vertical;         // kResize
  Resampler resampler;                  // kResize
  Homography matrix{};                  // kWarp: from the output to the input.
  bool projects = false;                // kWarp: a perspective, whatever its matrix.
  Sampling sampling;                    // kWarp
  Adjustment adjustment = Adjustment::kInvert;  // kAdjust
  Backend backend = Backend::kPillow;           // kAdjust, kBlur
  double amount = 0;                            // kAdjust. kBlur: sigma.
  bool is_v2 = false;                           // kAdjust
  const LookUp* look_up = nullptr;              // kAdjust: it belongs to the compiled transform.
  std::array<int, 3> shifts{};                  // kAdjust: of hue, saturation and value.
  Size kernel;                                  // kBlur: empty for Pillow's box blurs.
  Window box;                                   // kErase
  Paint paint;                                  // kErase
  Bytes noise;  // kErase: floats, by channel, row and column. They belong to the parameters.
  // The part of the output that the final image depends on, and the part of the input behind it.
  Window gives, needs;

  // Whether `gives` holds just the pixels of `needs`, so that there is nothing to compute.
  bool passes_through() const;
  bool computes_floats() const {
    return backend == Backend::kFloats || sampling.backend == Backend::kFloats ||
           resampler.arithmetic == Arithmetic::kFloats;
  }
  bool erases_with_floats() const { return kind == StepKind::kErase && paint.floats; }
  // kResize. The first pass is clipped, so with bicubic's overshoot the order is worth 28 levels.
  bool goes_down_first() const;
};

// Outside a Choice or an Erase, the kinds of the steps depend on the compiled transform alone: a
// step that does not apply passes through.
struct Plan {
  std::vector<Step> steps;
  Size size;      // Of the result.
  Window window;  // The part of the source that the result depends on.
};

// Applies the image's own `steps`, and then the compiled transform with `params`. Throws Unfit.
void make_plan(const std::vector<Operation>& steps, const std::vector<Operation>& compiled,
               Bytes params, Size source, Plan& plan);

// Works back from the result, so that no step computes a pixel that a later crop throws away.
void trace_windows(Plan& plan);

// By how much the source could shrink before the plan would have to enlarge it. 0 if the plan
// counts source pixels: it has no filtered resize, or does more than crop and flip before it.
double spare_resolution(const Plan& plan);

// Makes a plan read a copy of its source: a resized one, or if `reduction` is over 1, one that was
// decoded at that fraction of its size. Its crops become a fractional box. Throws Unfit unless the
// plan resizes before any blur or erasing.
void read_copy(Plan& plan, Size original, Size copy, int reduction = 1);

}  // namespace fastload
