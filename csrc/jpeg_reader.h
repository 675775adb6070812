// Decodes one window of a JPEG with libjpeg-turbo, to the pixels that a full decode has there.
#pragma once

#include <memory>

#include "jpeg_header.h"

namespace fastload {

// Null in a build without libjpeg-turbo, where every JpegReader throws Undecodable.
const char* libjpeg_version();

// The size of an image decoded at 1 / `reduction`.
inline Size reduced(Size size, int reduction) {
  return {(size.width + reduction - 1) / reduction, (size.height + reduction - 1) / reduction};
}

class JpegReader : public RowReader {
 public:
  // `file` is an ordinary JPEG, and `window` counts pixels of its reduced() form. `reduction` is
  // 1, 2, 4 or 8. Anything that libjpeg-turbo objects to, however mildly, throws Undecodable.
  JpegReader(Bytes file, int reduction, Window window);
  ~JpegReader() override;
  Image read(int count, Scratch& scratch) override;

 private:
  struct Decoder;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace fastload
