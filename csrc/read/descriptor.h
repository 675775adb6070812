// A file that is opened only to be read, whatever it turns out to be.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>

namespace fastload {

class Descriptor {
 public:
  // Opening a pipe must not wait for a writer.
  explicit Descriptor(const std::string& path)
      : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (fstat(number_, &status_)) status_ = {};
  }
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  const struct stat& status() const { return status_; }
  // 0 for whatever is not a regular file.
  size_t size() const { return S_ISREG(status_.st_mode) ? status_.st_size : 0; }

  size_t read(uint64_t offset, size_t count, uint8_t* out) const {
    size_t done = 0;
    while (done < count) {
      const ssize_t got = pread(number_, out + done, count - done, offset + done);
      if (got <= 0 && !(got && errno == EINTR)) break;
      done += std::max<ssize_t>(got, 0);
    }
    return done;
  }

  // The caller gets an ordinary descriptor, and closes it.
  int release() {
    fcntl(number_, F_SETFL, 0);
    return std::exchange(number_, -1);
  }

 private:
  int number_;
  struct stat status_;
};

}  // namespace fastload
