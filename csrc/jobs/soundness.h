// Decides, without decoding a file, whether its decoding may be deferred.
#pragma once

#include "base/image.h"

namespace fastload {

// True only of an ordinary JPEG or PNG in which Pillow, OpenCV and torchvision would find no error.
// The one kind of damage that goes unseen is in a PNG's compressed data, under CRCs that are right.
bool is_sure_to_decode(Bytes file, int64_t max_pixels);

}  // namespace fastload
