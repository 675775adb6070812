// What the cache asks of the file system in bulk: read-ahead, and the state of many files.
#pragma once

#include <string>

#include "jobs/pool.h"
#include "source/fingerprint.h"
#include "source/record.h"

namespace fastload {

// Asks the kernel to start reading records, and does not wait for them.
class ReadAheadJob : public Job {
 public:
  explicit ReadAheadJob(const std::vector<Record>& records) : ReadAheadJob(ranges_of(records)) {}

 private:
  using Range = std::pair<uint64_t, uint64_t>;

  explicit ReadAheadJob(std::vector<Range> ranges)
      : Job(ranges.size()), ranges_(std::move(ranges)) {}
  static std::vector<Range> ranges_of(const std::vector<Record>& records);
  void run(size_t index) noexcept override;

  std::vector<Range> ranges_;
};

class StatJob : public Job {
 public:
  // Files at a time on a local disk, where neighbours share the walk to their folder.
  static constexpr size_t kRun = 32;

  explicit StatJob(std::vector<std::string> paths, size_t run = kRun)
      : Job((paths.size() + run - 1) / run),
        run_(run),
        paths_(std::move(paths)),
        fingerprints_(paths_.size()) {}
  // After wait().
  const std::vector<Fingerprint>& fingerprints() const { return fingerprints_; }

 private:
  void run(size_t index) noexcept override;

  const size_t run_;
  std::vector<std::string> paths_;
  std::vector<Fingerprint> fingerprints_;
};

}  // namespace fastload
