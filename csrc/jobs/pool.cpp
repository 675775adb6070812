#include "jobs/pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <stdexcept>

namespace fastload {
namespace {

constexpr std::chrono::seconds kPatience{1};

void become_background_thread() {
  sigset_t signals;  // These belong to the thread that Python handles them on.
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
#ifdef __linux__
  pthread_setname_np(pthread_self(), "fastload");
  // The same share of the CPU, but waking up does not preempt the thread that feeds the GPU.
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
#endif
}

}  // namespace

void Job::work() {
  size_t done = 0;
  for (size_t first; (first = next_.fetch_add(run_length_, std::memory_order_relaxed)) < count_;) {
    for (size_t i = first; i < std::min(first + run_length_, count_); ++i, ++done) run(i);
  }
  std::unique_lock lock(mutex_);
  if ((unfinished_ -= done) > 0) return;
  lock.unlock();
  changed_.notify_all();
}

bool Job::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return cancelled_ || unfinished_ == 0; });
  return !cancelled_;
}

bool Job::settles_within(double seconds) {
  std::unique_lock lock(mutex_);
  if (cancelled_ || unfinished_ == 0) return true;
  if (seconds <= 0) return false;
  return changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                           [&] { return cancelled_ || unfinished_ == 0; });
}

void Job::cancel() {
  next_.store(count_, std::memory_order_relaxed);
  std::unique_lock lock(mutex_);
  cancelled_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return accesses_ == 0; });
}

Job::Access::Access(Job& job) : job_(job) {
  const std::lock_guard lock(job.mutex_);
  granted_ = !job.cancelled_;
  job.accesses_ += granted_;
}

Job::Access::~Access() {
  const std::lock_guard lock(job_.mutex_);
  job_.accesses_ -= granted_;
  if (job_.cancelled_) job_.changed_.notify_all();
}

Pool::Pool(int threads, size_t stack) : stack_(stack) {
  const std::lock_guard lock(shared_->mutex);
  while (static_cast<int>(threads_.size()) < threads && start_thread()) {
  }
  if (threads && threads_.empty()) throw std::runtime_error("can't start new thread");
}

int Pool::threads() const {
  const std::lock_guard lock(shared_->mutex);
  return static_cast<int>(threads_.size());
}

bool Pool::start_thread() {
  threads_.reserve(threads_.size() + 1);
  shared_->current.resize(threads_.size() + 1);
  auto start = std::make_unique<Start>(Start{shared_, threads_.size()});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (stack_) pthread_attr_setstacksize(&attributes, stack_);
  pthread_t thread;
  const bool has_started = !pthread_create(&thread, &attributes, serve, start.get());
  pthread_attr_destroy(&attributes);
  if (!has_started) return false;
  start.release();
  threads_.push_back(thread);
  return true;
}

void Pool::start_for_waiting_samples() {
  if (shared_->closed || threads_.size() >= allowed_) return;
  size_t wanted = 0;
  for (const auto& job : shared_->current) wanted += job != nullptr;
  for (const auto& jobs : shared_->waiting) {
    for (const auto& job : jobs) wanted += job->unstarted();
  }
  while (threads_.size() < std::min(wanted, allowed_) && start_thread()) {
  }
}

void Pool::allow(int threads) {
  const std::lock_guard lock(shared_->mutex);
  if (static_cast<size_t>(threads) <= allowed_) return;
  allowed_ = threads;
  start_for_waiting_samples();
}

void* Pool::serve(void* start) {
  const auto [shared, index] = *std::unique_ptr<Start>(static_cast<Start*>(start));
  become_background_thread();
  auto& [urgent, others] = shared->waiting;
  std::unique_lock lock(shared->mutex);
  while (true) {
    while (!shared->closed && urgent.empty() && others.empty()) shared->has_work.wait(lock);
    if (shared->closed) break;
    auto& jobs = urgent.empty() ? others : urgent;
    std::shared_ptr<Job> job = shared->current[index] = jobs.front();
    lock.unlock();
    job->work();
    lock.lock();
    shared->current[index].reset();
    if (!jobs.empty() && jobs.front() == job) jobs.pop_front();
    lock.unlock();
    job.reset();  // Freeing a job may close files, which takes a round trip.
    lock.lock();
  }
  ++shared->ended;
  shared->thread_ended.notify_all();
  return nullptr;
}

bool Pool::submit(std::shared_ptr<Job> job, bool urgent) {
  std::unique_lock lock(shared_->mutex);
  if (shared_->closed) return job->cancel(), true;
  const size_t count = job->count();
  auto& jobs = shared_->waiting[!urgent];
  jobs.push_back(std::move(job));
  start_for_waiting_samples();
  if (threads_.empty()) return jobs.pop_back(), false;
  const size_t threads = threads_.size();
  lock.unlock();
  if (count >= threads) shared_->has_work.notify_all();
  for (size_t i = 0; count < threads && i <= count; ++i) shared_->has_work.notify_one();
  return true;
}

void Pool::close() {
  std::unique_lock lock(shared_->mutex);
  if (shared_->closed) return;
  shared_->closed = true;
  std::vector<std::shared_ptr<Job>> jobs = shared_->current;
  for (auto& waiting : shared_->waiting) {
    jobs.insert(jobs.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  lock.unlock();
  shared_->has_work.notify_all();
  for (const auto& job : jobs) {
    if (job) job->cancel();
  }
  lock.lock();
  const bool all_ended = shared_->thread_ended.wait_for(
      lock, kPatience, [&] { return shared_->ended == threads_.size(); });
  lock.unlock();
  for (const pthread_t thread : threads_)
    all_ended ? pthread_join(thread, nullptr) : pthread_detach(thread);
}

}  // namespace fastload
