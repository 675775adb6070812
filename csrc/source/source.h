// Opens and decodes a sample's image, wherever it is and whatever its format.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "source/record.h"

namespace fastload {

// Holds one image at a time, and the working memory that the next one reuses. For one thread.
class Source {
 public:
  Source();
  ~Source();

  // While it is set, rows() declines every JPEG whose pixels must be Pillow's.
  static inline std::atomic<bool> leaves_jpegs_to_pillow{false};

  // These two return false for what only Pillow should open: a file that cannot be read, another
  // format, anything irregular, or more than `max_pixels`.
  bool open_file(const std::string& path, int64_t max_pixels);
  // An image file's contents, which must last until close(). Nothing outside them is read.
  bool open_bytes(Bytes file, int64_t max_pixels);
  // The same for a record of the kind kEncoded. Throws Damaged.
  bool open_encoded(const Record& record, int64_t max_pixels);
  // Pixels or tiles. Throws Damaged.
  void open_record(const Record& record);

  // Makes an open palette image give its indices, as grey levels.
  void use_indices();

  Size original() const;  // Of the image that the dataset names.
  Size stored() const;    // Of the copy that is here, which a cache may have shrunk.

  // The largest reduction, up to `most`, at which rows() can decode this image. At least 1.
  int reduction_within(double most) const;
  // The rows of `window`, which counts pixels of reduced(stored(), reduction). The reader lasts
  // until the next call of rows() or close(). Both it and this call throw Undecodable or Damaged.
  // With `reads_once`, the file gets no place in the JPEG index.
  RowReader& rows(const Kernels& kernels, Window window, int reduction = 1,
                  bool reads_once = false);

  // For after reading. Throws Damaged unless a cache's record has its checksum, or still has it.
  void check_unchanged() const;

  // Whether copy_jpeg() can be called.
  bool is_jpeg() const;
  // Fills `jpeg` with an ordinary file without EXIF data, for another decoder. Returns a part of
  // the stored image that starts where it does, and covers `window`. Throws Undecodable or Damaged.
  Window copy_jpeg(Window window, std::vector<uint8_t>& jpeg);

  // Lets go of the image, if there is one. Returns the seconds that decoding it took.
  float close() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fastload
