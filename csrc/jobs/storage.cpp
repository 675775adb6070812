#include "jobs/storage.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace fastload {

std::vector<ReadAheadJob::Range> ReadAheadJob::ranges_of(const std::vector<Record>& records) {
  const uint64_t page = sysconf(_SC_PAGESIZE);
  std::vector<Range> ranges;
  for (const Record& record : records) {
    if (!record.is_cached()) continue;
    const Range range{record.address / page * page, record.address + record.length};
    if (ranges.empty() || range.first < ranges.back().first || range.first > ranges.back().second) {
      ranges.push_back(range);
    }
    ranges.back().second = std::max(ranges.back().second, range.second);
  }
  return ranges;
}

void ReadAheadJob::run(size_t index) noexcept {
  constexpr uint64_t kMost = 128 << 10;  // Linux may drop whatever one call asks for beyond this.
  for (auto [begin, end] = ranges_[index]; begin < end; begin += kMost) {
    madvise(reinterpret_cast<void*>(begin), std::min(end - begin, kMost), MADV_WILLNEED);
  }
}

void StatJob::run(size_t index) noexcept {
  const auto folder_of = [&](size_t i) {
    return std::string_view(paths_[i]).substr(0, paths_[i].rfind('/') + 1);
  };
  const size_t last = std::min(paths_.size(), (index + 1) * run_);
  for (size_t first = index * run_, end; first < last; first = end) {
    const std::string name(folder_of(first));
    for (end = first + 1; end < last && folder_of(end) == name;) ++end;
    const int folder = end - first > 4 ? open(name.c_str(), O_DIRECTORY | O_CLOEXEC) : -1;
    for (size_t i = first; i < end; ++i) {
      fingerprints_[i] = fingerprint_of(paths_[i], folder < 0 ? AT_FDCWD : folder);
    }
    if (folder >= 0) close(folder);
  }
}

}  // namespace fastload
