// Pillow's transform(), bit for bit.
#pragma once

#include "render/kernels.h"

namespace fastload {

class PillowWarper {
 public:
  // `in` is the step's whole input, in bytes. `out` is step.gives, and a Scratch's own.
  void warp(const Kernels& kernels, const Step& step, const Image& in, const Image& out);
  void trim() { framed_.trim(); }

 private:
  void scale_nearest(const Step& step, const Image& in, const Image& out);
  FramedImage frame(const Image& in, uint32_t fill);

  std::vector<int> columns_, rows_;
  Scratch framed_;
};

}  // namespace fastload
