// The state of a file, as far as it shows without reading it.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

#include "base/keys.h"

namespace fastload {

struct Fingerprint {
  // Of the name, size, inode, and times of modification and change. No program can set the last, so
  // the key is new after any write or copy. It outlasts moving the file's folder.
  Key key;
  int64_t bytes = -1;    // -1 unless it is a regular file that can be reached.
  int64_t modified = 0;  // In nanoseconds.
  // The nanoseconds for which a further write could still leave the key as it is.
  int64_t unsettled = 0;
  // With the whole path in place of the inode, which a new mount may number anew.
  Key by_path;
  // Of the path, size and time of modification alone, as format 1 knows a file.
  Key by_date;
  int64_t is_coarse = 0;  // Its times are whole seconds, and so may be made up.
  int64_t is_linked = 0;  // It is a symbolic link, or has another name.
};

// None where the time says nothing.
Key key_by_date(std::string_view path, int64_t bytes, int64_t modified);

// `folder` is a descriptor of the one that holds the file, which saves walking the path.
Fingerprint fingerprint_of(const std::string& path, int folder = AT_FDCWD);
Fingerprint fingerprint_of(const std::string& path, const struct stat& status);

}  // namespace fastload
