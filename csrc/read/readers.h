// The reading stage. It has as many reads under way as the storage's latency calls for.
#pragma once

#include "jobs/pool.h"
#include "read/latency.h"

namespace fastload {

class Readers {
 public:
  // Reads that do not wait are left to the `decoders`. Otherwise there are from `least` to `most`.
  Readers(std::shared_ptr<Pool> decoders, std::shared_ptr<Latency> latency, int least, int most)
      : decoders_(std::move(decoders)), latency_(std::move(latency)), least_(least), most_(most) {}

  // Of the threads that only read. 0 while the storage is fast.
  int depth() const;
  void submit(const std::shared_ptr<Job>& job);
  // For each file that has been read. The first that is slow brings in the threads.
  void note(float seconds);
  void close() { own_.close(); }

 private:
  void deepen();

  const std::shared_ptr<Pool> decoders_;
  const std::shared_ptr<Latency> latency_;
  const int least_, most_;
  Pool own_{0, Pool::kSmallStack};
  std::mutex mutex_;
  std::deque<std::weak_ptr<Job>> with_decoders_;
};

}  // namespace fastload
