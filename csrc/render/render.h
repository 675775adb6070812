// Carries out a plan on the CPU.
#pragma once

#include "plan/plan.h"
#include "render/blur.h"
#include "render/opencv_resize.h"
#include "render/pillow_warp.h"
#include "render/resample.h"
#include "render/writer.h"

namespace fastload {

// A compiled transform made ready to run. Immutable, so that threads share it.
struct Program {
  std::vector<Operation> operations;
  const Kernels& kernels;
  Writer writer;
  // A JPEG may be decoded at a reduced size that is still this many times the size needed. 0:
  // never.
  double reduction_margin = 0;
  int tile_quality = 0;     // If set, the result is packed RGB, and is encoded as a cache's record.
  bool reads_once = false;  // So its files are not worth a place in the JPEG index.
};

// Holds one thread's working memory.
class Renderer {
 public:
  // `source` yields plan.window. `out` has room for program.writer.bytes(plan.size).
  void render(const Program& program, const Plan& plan, RowReader& source, MemoryHints hints,
              uint8_t* out);

 private:
  Scratch& spare();
  Image gather(const Image& in, const Border& border);
  Image mirrored(const Image& in);
  Image padded(const Step& step, const Image& in);
  Image pick(const Step& step, RowReader& source);
  Image erased(const Step& step, const Image& in);
  Image resize(const Kernels& kernels, const Step& step, RowReader& source);
  bool write_from_planes(const Program& program, const Plan& plan, size_t end, RowReader& source,
                         MemoryHints hints, uint8_t* out);
  void write_from_pixels(const Program& program, const Plan& plan, size_t end, RowReader& source,
                         MemoryHints hints, uint8_t* out);
  Image apply(const Kernels& kernels, const Step& step, const Image& in);

  Resizer resizer_;
  OpenCvResizer opencv_resizer_;
  PillowWarper pillow_warper_;
  Blurrer blurrer_;
  Scratch images_[2], row_;
  int turn_ = 0;
  std::vector<int> columns_, rows_;
};

}  // namespace fastload
