#include "read/file_job.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/stopwatch.h"
#include "jobs/peek.h"

namespace fastload {
namespace {

Size png_size(const ReadAt& read) {
  uint8_t head[24];
  if (read(0, sizeof head, head) < sizeof head) return {};
  if (std::memcmp(head, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) return {};
  const auto side = [](const uint8_t* at) { return at[0] ? 0 : at[1] << 16 | at[2] << 8 | at[3]; };
  return {side(head + 16), side(head + 20)};
}

void note_size(const ReadAt& read, uint64_t length, Record& record) {
  const Peek found = peek(read, length);
  const Size size = !found.complete ? Size{} : found.channels ? found.size : png_size(read);
  record.original_size[0] = record.size[0] = size.area() ? size.height : 0;
  record.original_size[1] = record.size[1] = size.area() ? size.width : 0;
}

ReadAt reading(Bytes file) {
  return [file](uint64_t offset, size_t count, uint8_t* out) -> size_t {
    if (offset >= file.size) return 0;
    return std::copy_n(file.data + offset, std::min<size_t>(count, file.size - offset), out) - out;
  };
}

class Descriptor {
 public:
  // Opening a pipe must not wait for a writer.
  explicit Descriptor(const std::string& path)
      : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  // 0 for whatever is not a regular file.
  size_t size() const {
    struct stat status;
    return !fstat(number_, &status) && S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  size_t read(uint64_t offset, size_t count, uint8_t* out) const {
    size_t done = 0;
    while (done < count) {
      const ssize_t got = pread(number_, out + done, count - done, offset + done);
      if (got <= 0 && !(got && errno == EINTR)) break;
      done += std::max<ssize_t>(got, 0);
    }
    return done;
  }

 private:
  int number_;
};

}  // namespace

int FileBuffers::class_of(size_t size) {
  int number = 0;
  while (size > size_t{1} << (kFewestBits + number)) ++number;
  return number;
}

FileBuffers::Buffer FileBuffers::take(size_t size) {
  const int number = class_of(size);
  if (const std::lock_guard lock(mutex_); !idle_[number].empty()) {
    Buffer buffer = std::move(idle_[number].back());
    idle_[number].pop_back();
    return buffer;
  }
  return Buffer(new uint8_t[size_t{1} << (kFewestBits + number)]);
}

void FileBuffers::give_back(Buffer buffer, size_t size) {
  const std::lock_guard lock(mutex_);
  idle_[class_of(size)].push_back(std::move(buffer));
}

FileJob::~FileJob() {
  for (File& file : files_) {
    if (file.contents) buffers_->give_back(std::move(file.contents), file.size);
  }
}

std::vector<Record> FileJob::records() const {
  std::vector<Record> records;
  for (const File& file : files_) records.push_back(file.record);
  return records;
}

double FileJob::seconds() const {
  double total = 0;
  for (const File& file : files_) total += file.seconds;
  return total;
}

void FileJob::run(size_t index) noexcept {
  File& file = files_[index];
  Stopwatch watch;
  try {
    if (file.record.kind == kFile) {
      read(file);
    } else if (file.record.kind == kEncoded) {
      const Access access(*this);
      if (access) note_size(reading(file.record.bytes()), file.record.length, file.record);
    }
  } catch (const std::bad_alloc&) {
    // The engine reads the file itself.
  }
  file.seconds = watch.lap();
}

void FileJob::read(File& file) {
  const Descriptor descriptor(file.path);
  Record& record = file.record = {};
  if (!(file.size = descriptor.size())) return;
  if (file.size > FileBuffers::kLargest || !buffers_) {
    const auto read = [&](auto... arguments) { return descriptor.read(arguments...); };
    return note_size(read, file.size, record);
  }
  file.contents = buffers_->take(file.size);
  const Bytes contents{file.contents.get(), descriptor.read(0, file.size, file.contents.get())};
  note_size(reading(contents), contents.size, record);
  if (!record.size[0] || contents.size < file.size) return;
  record.kind = kEncoded;
  record.address = reinterpret_cast<uint64_t>(contents.data);
  record.length = contents.size;
}

}  // namespace fastload
