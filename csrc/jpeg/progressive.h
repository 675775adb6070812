// Decodes the coefficients of a progressive JPEG under a window.
//
// Each scan is read down to the window's last row. A block beside or above the window keeps only a
// mask of its nonzero coefficients, which is all that the later scans need in order to pass it.
#pragma once

#include <vector>

#include "jpeg/kernels.h"

namespace fastload {

class ProgressiveReader {
 public:
  // False unless the file is complete, and its scans give each bit of each coefficient once and in
  // order. libjpeg smooths the blocks of any other file. Fills in `header.quantisers`.
  bool open(Bytes file, JpegHeader& header);
  // The MCUs of a window, row by row, with one more that may be read after them. Null if the coded
  // data is irregular. They last until the next call.
  const int16_t* decode(const JpegHeader& header, Window mcus, const BlockOrder& order);
  void trim();

 private:
  class ScanDecoder;

  std::vector<ScanHeader> scans_;
  std::vector<int> intervals_;
  Scratch data_, masks_, coefficients_;
};

}  // namespace fastload
