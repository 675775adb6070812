#include "read/open_job.h"

namespace fastload {
namespace {

// A larger file is more likely an archive, of which a sample reads little.
constexpr size_t kLargestRead = size_t{32} << 20;

}  // namespace

void OpenJob::run(size_t index) noexcept {
  WaitTimer timer;
  std::unique_ptr<Descriptor> descriptor(new (std::nothrow) Descriptor(paths_[index]));
  const size_t size = descriptor ? descriptor->size() : 0;
  uint8_t piece[64 << 10];
  size_t done = 0;
  for (size_t got = 1; got && done < size && size <= kLargestRead; done += got) {
    got = descriptor->read(done, std::min(sizeof piece, size - done), piece);
  }
  if (!size) descriptor.reset();
  const float waited = timer.waited(done);
  const std::lock_guard lock(mutex_);
  files_[index] = {std::move(descriptor), waited, true};
  file_done_.notify_all();
}

bool OpenJob::has_within(size_t index, double seconds) {
  std::unique_lock lock(mutex_);
  return file_done_.wait_for(lock, std::chrono::duration<double>(seconds),
                             [&] { return files_.at(index).is_done; });
}

std::pair<int, float> OpenJob::take(size_t index) {
  const std::lock_guard lock(mutex_);
  const std::unique_ptr<Descriptor> descriptor = std::move(files_.at(index).descriptor);
  return {descriptor ? descriptor->release() : -1, files_[index].waited};
}

}  // namespace fastload
