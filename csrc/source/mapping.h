// Maps a cache's shard into memory, and survives its being cut short.
#pragma once

#include <string>

#include "base/image.h"

namespace fastload {

// A whole file, read-only. It holds no descriptor, since a cache may have thousands of shards.
//
// Reading a page that the file no longer has, or that its disk cannot give, raises SIGBUS. The
// whole mapping then turns into zeros, which fail their records' checksums.
class Mapping {
 public:
  // With `locks`, the file has a shared flock() while it is mapped. Throws std::system_error.
  explicit Mapping(const std::string& path, bool locks = false);
  Mapping(const Mapping&) = delete;
  ~Mapping();
  Bytes bytes() const;
  // Whether it has turned into zeros.
  bool is_lost() const;

  // Puts the handler of SIGBUS back in front, since torch's workers and faulthandler install their
  // own. Those still get every other SIGBUS. Does nothing in a process that has mapped no file.
  static void guard();

  struct Slot;

 private:
  Slot* slot_;
};

}  // namespace fastload
