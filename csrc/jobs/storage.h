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
  explicit StatJob(std::vector<std::string> paths)
      : Job((paths.size() + kRun - 1) / kRun),
        paths_(std::move(paths)),
        fingerprints_(paths_.size()) {}
  // After wait().
  const std::vector<Fingerprint>& fingerprints() const { return fingerprints_; }

 private:
  // Files at a time. Neighbours share the walk to their folder.
  static constexpr size_t kRun = 32;
  void run(size_t index) noexcept override;

  std::vector<std::string> paths_;
  std::vector<Fingerprint> fingerprints_;
};

}  // namespace fastload
