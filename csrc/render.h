// Carries out a plan on the CPU.
#pragma once

#include "plan.h"
#include "resample.h"
#include "writer.h"

namespace fastload {

// A recipe made ready to run. Immutable, so that threads share it.
struct Program {
  std::vector<Operation> operations;
  const Kernels& kernels;
  Writer writer;
  bool approximate_decode = false;
};

// The rows of a window of packed RGB in memory.
class RgbReader : public RowReader {
 public:
  RgbReader(const Kernels& kernels, const uint8_t* rgb, int image_width, Window window);
  Image read(int count, Scratch& scratch) override;

 private:
  const Kernels& kernels_;
  const uint8_t* rgb_;
  size_t stride_, offset_;
  int width_;
};

// Holds one thread's working memory.
class Renderer {
 public:
  // `source` yields plan.window. `out` has room for program.writer.bytes(plan.size).
  void render(const Program& program, const Plan& plan, RowReader& source, bool bypass_cache,
              uint8_t* out);

 private:
  Scratch& spare();
  Image gather(const Image& in, const Border& border);
  Image mirrored(const Image& in);
  Image rearrange(const Step& step, const Image& in);

  Resizer resizer_;
  Scratch images_[2];
  int turn_ = 0;
  std::vector<int> columns_, rows_;
};

}  // namespace fastload
