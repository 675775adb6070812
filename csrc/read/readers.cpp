#include "read/readers.h"

namespace fastload {
namespace {

// The readers keep up with decoders that take this long for an image.
constexpr float kSecondsToDecode = 100e-6f;

}  // namespace

int Readers::depth() const {
  if (!latency_->is_slow()) return 0;
  const float wanted = decoders_->threads() * latency_->seconds() / kSecondsToDecode;
  return static_cast<int>(std::min<float>(std::max<float>(wanted, least_), most_));
}

void Readers::submit(const std::shared_ptr<Job>& job) {
  if (const int threads = depth()) {
    own_.allow(threads);
    if (own_.submit(job)) return;
  }
  {
    const std::lock_guard lock(mutex_);
    while (!with_decoders_.empty() && with_decoders_.front().expired()) with_decoders_.pop_front();
    with_decoders_.push_back(job);
  }
  decoders_->submit(job, true);
}

void Readers::note(float seconds) {
  latency_->note(seconds);
  if (latency_->is_slow()) deepen();
}

void Readers::deepen() {
  std::deque<std::weak_ptr<Job>> jobs;
  if (const std::lock_guard lock(mutex_); !with_decoders_.empty()) jobs.swap(with_decoders_);
  own_.allow(depth());
  for (const auto& each : jobs) {
    if (const auto job = each.lock(); job && job->unstarted()) own_.submit(job);
  }
}

}  // namespace fastload
