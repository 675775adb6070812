// Gaussian blurs: torchvision's, in a pass along each axis, and Pillow's, in three along each.
#pragma once

#include "plan/plan.h"
#include "render/pixel_kernels.h"

namespace fastload {

// The box that has a third of the variance.
Box box_for(float sigma);
// Of torchvision's blur, along one axis.
void blur_weights(int kernel, double sigma, std::vector<float>& weights);

class Blurrer {
 public:
  // The result has the size of `in`, and is stored in `scratch`.
  Image blur(const PixelKernels& kernels, const Step& step, const Image& in, Scratch& scratch);
  void trim() {
    between_.trim();
    lines_.trim();
  }

 private:
  Image blur_in_boxes(const PixelKernels& kernels, Box box, const Image& in, Scratch& scratch);
  // Sets the weights for an axis, and the inputs of a line that is long enough for them.
  void prepare(int length, int kernel, double sigma);

  std::vector<float> weights_, line_;
  std::vector<int> sources_;
  std::vector<const float*> rows_;
  std::vector<const uint8_t*> byte_rows_;
  Scratch between_, lines_;
};

}  // namespace fastload
