// The coded data of a JPEG, as plain bits.
#pragma once

#include <vector>

#include "jpeg/kernels.h"

namespace fastload {

// Copies a scan without its stuffing and its restart markers, and gives the marker that ends it, or
// null. `intervals` gets the bit at which each restart interval begins, and then the end.
const uint8_t* unstuff(Bytes coded, uint8_t* out, std::vector<int>& intervals);

class CodedData {
 public:
  // False unless the restart markers are in order, and the scan ends at the end-of-image marker.
  bool read(const JpegHeader& header);

  const Scan& scan() const { return scan_; }
  // The bit at which each restart interval begins, and then the end. No markers make one interval.
  const std::vector<int>& intervals() const { return intervals_; }
  // Just past the scan, in the file.
  const uint8_t* end_in_file() const { return end_in_file_; }
  void trim() { memory_.trim(); }

 private:
  Scratch memory_;
  Scan scan_;
  std::vector<int> intervals_;
  const uint8_t* end_in_file_ = nullptr;
};

}  // namespace fastload
