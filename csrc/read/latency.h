// How long the storage keeps a reader waiting for each file.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <atomic>

#include "base/stopwatch.h"

namespace fastload {

// A running mean. It takes no lock, so a fork may copy it at any moment, and a race loses a sample.
class Latency {
 public:
  // Decoding a small image takes about as long, so a shorter wait is not worth a thread.
  static constexpr float kSlowSeconds = 200e-6f;

  void note(float seconds) {
    const int count = count_ = std::min(count_ + 1, kMemory);
    seconds_ = seconds_ + (seconds - seconds_) / count;
  }
  void reset() { count_ = 0; }
  float seconds() const { return seconds_; }
  bool is_slow() const { return seconds_ >= kSlowSeconds; }

 private:
  static constexpr int kMemory = 64;  // In files.

  std::atomic<float> seconds_{0};
  std::atomic<int> count_{0};
};

// Times the reading of one file. Copying its bytes, and waiting for a core, are not latency.
class WaitTimer {
 public:
  WaitTimer() : before_(usage()) {}

  float waited(size_t bytes) {
    const float seconds = std::max(watch_.lap() - bytes / kBytesPerSecond, 0.0f);
    if (seconds < Latency::kSlowSeconds) return seconds;
    const rusage after = usage();
    const bool counts_switches = after.ru_nvcsw || after.ru_nivcsw;
    return counts_switches && after.ru_nvcsw == before_.ru_nvcsw ? 0 : seconds;
  }

 private:
  static constexpr float kBytesPerSecond = 4e9f;

  static rusage usage() {
    rusage found{};
#ifdef RUSAGE_THREAD
    getrusage(RUSAGE_THREAD, &found);
#endif
    return found;
  }

  Stopwatch watch_;
  rusage before_;
};

}  // namespace fastload
