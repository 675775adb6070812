#include "read/file_job.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "jobs/peek.h"
#include "read/descriptor.h"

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

}  // namespace

int FileBuffers::class_of(size_t size) {
  int number = 0;
  while (size > size_t{1} << (kFewestBits + number)) ++number;
  return number;
}

FileBuffers::Buffer FileBuffers::take(size_t size) {
  total_ += size;
  ++count_;
  const int number = class_of(size);
  const size_t capacity = size_t{1} << (kFewestBits + number);
  {
    const std::lock_guard lock(mutex_);
    if (number >= kClasses || lent_ + size > budget_) return nullptr;
    lent_ += size;
    if (!idle_[number].empty()) {
      Buffer buffer = std::move(idle_[number].back());
      idle_[number].pop_back();
      idle_bytes_ -= capacity;
      return buffer;
    }
  }
  Buffer buffer(new (std::nothrow) uint8_t[capacity]);
  if (!buffer) give_back(nullptr, size);
  return buffer;
}

void FileBuffers::give_back(Buffer buffer, size_t size) {
  const size_t capacity = size_t{1} << (kFewestBits + class_of(size));
  const std::lock_guard lock(mutex_);
  lent_ -= size;
  if (!buffer || lent_ + idle_bytes_ + capacity > budget_) return;
  idle_[class_of(size)].push_back(std::move(buffer));
  idle_bytes_ += capacity;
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
      WaitTimer timer;
      if (!is_held(file)) read(file);
      const float waited = timer.waited(file.contents ? file.size : 0);
      if (const auto readers = readers_.lock()) readers->note(waited);
    } else if (file.record.kind == kEncoded && !file.record.original().area()) {
      const Access access(*this);
      if (access) note_size(reading(file.record.bytes()), file.record.length, file.record);
    }
  } catch (const std::bad_alloc&) {
    // The engine reads the file itself.
  }
  file.seconds = watch.lap();
}

bool FileJob::is_held(File& file) {
  if (!held_.hints) return false;
  file.is_watched = held_.notifications && held_.notifications->watch(file.path);
  const Fingerprint& found = file.fingerprint = fingerprint_of(file.path);
  if (found.is_linked) file.is_watched = false;
  const Access access(*this);
  if (!access || found.bytes < 0) return true;
  for (const Key& key : {found.key, found.by_path, found.by_date}) {
    const int64_t row = held_.fingerprints->find(key);
    if (row >= 0 && held_.records[file.part * held_.hints + row % held_.hints] >= 0) {
      file.key = row;
      return true;
    }
  }
  return false;
}

void FileJob::read(File& file) {
  const Descriptor descriptor(file.path);
  Record& record = file.record = {};
  file.fingerprint = fingerprint_of(file.path, descriptor.status());
  if (!(file.size = descriptor.size())) return;
  if (!buffers_ || !(file.contents = buffers_->take(file.size))) {
    const auto read = [&](auto... arguments) { return descriptor.read(arguments...); };
    return note_size(read, file.size, record);
  }
  const Bytes contents{file.contents.get(), descriptor.read(0, file.size, file.contents.get())};
  note_size(reading(contents), contents.size, record);
  if (contents.size < file.size) return;
  record.kind = kEncoded;
  record.address = reinterpret_cast<uint64_t>(contents.data);
  record.length = contents.size;
}

}  // namespace fastload
