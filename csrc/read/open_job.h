// Opens the files that a dataset's own code is about to open, and reads them into the page cache.
#pragma once

#include "jobs/pool.h"
#include "read/descriptor.h"
#include "read/latency.h"

namespace fastload {

class OpenJob : public Job {
 public:
  explicit OpenJob(std::vector<std::string> paths)
      : Job(paths.size()), paths_(std::move(paths)), files_(paths_.size()) {}

  // Whether take() would now return at once.
  bool has_within(size_t index, double seconds);
  // The file's descriptor, which the caller closes, or -1. Also how long it was waited for.
  std::pair<int, float> take(size_t index);

 private:
  struct File {
    std::unique_ptr<Descriptor> descriptor;
    float waited = 0;
    bool is_done = false;
  };

  void run(size_t index) noexcept override;

  const std::vector<std::string> paths_;
  std::vector<File> files_;
  std::mutex mutex_;
  std::condition_variable file_done_;
};

}  // namespace fastload
