#include "source/fingerprint.h"

#include <sys/stat.h>

#include <chrono>

namespace fastload {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// The longest tick of a file system's clock, where it counts whole seconds and where it does not.
constexpr int64_t kCoarseTick = 2 * kSecond, kFineTick = kSecond / 50;
// Images of file systems that are built to be reproducible date everything 1970 or 1980.
constexpr int64_t kStartOf1981 = 347'155'200;

// Unsigned, so that a date past the year 2262 wraps.
uint64_t nanoseconds(const timespec& time) {
  return time.tv_sec * uint64_t{kSecond} + time.tv_nsec;
}

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

const uint64_t kThisProcess = now();

}  // namespace

Key key_by_date(std::string_view path, int64_t bytes, int64_t modified) {
  return modified < kStartOf1981 * kSecond ? Key{} : Key{}.with(path).with(bytes).with(modified);
}

Fingerprint fingerprint_of(const std::string& path, int folder) {
  const char* name = path.c_str() + (path.rfind('/') + 1);
  struct stat status;
  if (folder == AT_FDCWD) name = path.c_str();
  if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW)) return {};
  const bool is_link = S_ISLNK(status.st_mode);
  if (is_link && fstatat(folder, name, &status, 0)) return {};
  Fingerprint found = fingerprint_of(path, status);
  found.is_linked |= is_link;
  return found;
}

Fingerprint fingerprint_of(const std::string& path, const struct stat& status) {
  if (!S_ISREG(status.st_mode)) return {};
  const char* name = path.c_str() + (path.rfind('/') + 1);
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  // Whole seconds, with made-up inodes, would not tell train/1.bmp from val/1.bmp.
  const bool is_coarse = !changed.tv_nsec;
  Key key = Key{}.with(is_coarse ? std::string_view(path) : name);
  key = key.with(status.st_size).with(status.st_ino);
  key = key.with(nanoseconds(modified)).with(nanoseconds(changed));
  if (changed.tv_sec < kStartOf1981) key = key.with(kThisProcess);
  const int64_t tick = is_coarse ? kCoarseTick : kFineTick, age = now() - nanoseconds(changed);
  const Key by_date = key_by_date(path, status.st_size, nanoseconds(modified));
  const bool has_dates = by_date && changed.tv_sec >= kStartOf1981;
  return {key,
          status.st_size,
          static_cast<int64_t>(nanoseconds(modified)),
          -tick < age && age < tick ? tick - age : 0,
          has_dates ? by_date.with(nanoseconds(changed)) : Key{},
          by_date,
          is_coarse,
          status.st_nlink > 1};
}

}  // namespace fastload
