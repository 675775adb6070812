#include "jobs/soundness.h"

#include "jpeg/header.h"
#include "png/decoder.h"

namespace fastload {

bool is_sure_to_decode(Bytes file, int64_t max_pixels) {
  if (starts_like_jpeg(file)) {
    bool cut_short;
    const auto header = read_jpeg_header(file, cut_short);
    return header && header->size.area() <= max_pixels && has_sound_scans(file, *header);
  }
  size_t wanted;
  const auto header = open_png(file, max_pixels, wanted);
  return header && !header->troubles_libpng && has_sound_zlib_header(*header);
}

}  // namespace fastload
