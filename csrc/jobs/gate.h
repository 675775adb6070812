// Makes large images wait their turn, so that those being decoded together fit into memory.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace fastload {

class MemoryGate {
 public:
  // The rest of `memory_budget` is for the batches in flight, and for the user.
  explicit MemoryGate(int64_t room) : room_(room), capacity_(room / 4) {}

  int64_t room() const { return room_; }

  // First come, first served. What exceeds the capacity goes through alone.
  void enter(int64_t bytes) {
    if (bytes < kNegligible) return;
    std::unique_lock lock(mutex_);
    const uint64_t turn = issued_++;
    changed_.wait(lock,
                  [&] { return turn == admitted_ && (!used_ || used_ + bytes <= capacity_); });
    ++admitted_;
    used_ += bytes;
    changed_.notify_all();
  }

  void leave(int64_t bytes) {
    if (bytes < kNegligible) return;
    const std::lock_guard lock(mutex_);
    used_ -= bytes;
    changed_.notify_all();
  }

  class Ticket {
   public:
    // There may be no gate.
    Ticket(MemoryGate* gate, int64_t bytes) : gate_(gate), bytes_(bytes) {
      if (gate_) gate_->enter(bytes_);
    }
    Ticket(const Ticket&) = delete;
    ~Ticket() {
      if (gate_) gate_->leave(bytes_);
    }

   private:
    MemoryGate* gate_;
    int64_t bytes_;
  };

 private:
  // A thread keeps this much working memory anyway.
  static constexpr int64_t kNegligible = int64_t{16} << 20;

  const int64_t room_, capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t used_ = 0;
  uint64_t issued_ = 0, admitted_ = 0;
};

}  // namespace fastload
