// Decodes the coefficients under a window, a band of rows at a time.
#pragma once

#include "jpeg/entry_points.h"

namespace fastload {

class CoefficientReader {
 public:
  // What the reader works from. All of it must last while it is used.
  struct Inputs {
    const DecoderKernels* kernels;
    const JpegHeader* header;
    const Scan* scan;
    const Symbol* symbols;
    const EntryPoints* points;
  };

  // `mcus` counts MCUs.
  void start(const Inputs& inputs, Window mcus);
  // For MCUs that have been decoded already, and lie in rows of `row_size` coefficients.
  void start(const int16_t* decoded, size_t row_size) {
    decoded_ = decoded;
    row_size_ = row_size;
  }
  // The window's next row of MCUs, one after another, with one more that may be read after them.
  // Throws Undecodable.
  const int16_t* next_row();
  void trim() { memory_.trim(); }

 private:
  // A segment of the scan, as far as the window needs it.
  struct Piece {
    Segment segment;
    const EntryPoint* point;
    int mcus;
  };

  int plan_band();
  void sort_longest_first();
  void finish(const Piece& piece);

  Inputs in_{};
  Window mcus_;
  int band_rows_ = 0;
  const EntryPoint* point_ = nullptr;  // At or before the next band's first MCU.
  std::vector<Piece> pieces_;
  std::vector<Segment*> queue_;
  std::vector<int> rows_;  // Where each of the band's rows begins.
  size_t next_row_ = 0;
  Scratch memory_;
  int16_t* coefficients_ = nullptr;
  const int16_t* decoded_ = nullptr;
  size_t row_size_ = 0;
};

}  // namespace fastload
