// Filtered resizing in two passes, as Pillow does it.
#pragma once

#include "plan/plan.h"
#include "render/kernels.h"

namespace fastload {

class Resizer {
 public:
  // `in` yields step.needs. The result is step.gives, stored in `out`.
  Image resize(const Kernels& kernels, const Step& step, RowReader& in, Scratch& out);
  // The same in two parts, for a source of planes. The first reads all of `in`, or else returns
  // false, having read nothing: the step is then one for resize().
  bool start_planes(const Kernels& kernels, const Step& step, bool mirror, RowReader& in);
  // Some rows of the result. Each plane's are end to end, and they last until the next call.
  Planes finish_planes(const Kernels& kernels, Span rows);
  void trim();

 private:
  Image resize_bytes(const Kernels& kernels, const Step& step, RowReader& in, const Image& result);
  Image resize_floats(const Step& step, RowReader& in, const Image& result);
  template <typename Pass>
  Image horizontal(const Step& step, RowReader& in, bool floats, Pass pass);

  Taps taps_;
  FixedTaps horizontal_, vertical_;
  ArrangedTaps arranged_;
  PlaneTaps plane_taps_;
  Planes planes_;  // Between the passes.
  Scratch strip_, between_;
};

}  // namespace fastload
