// Threads that work through jobs in order, sample by sample. Nothing here knows of Python.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

namespace fastload {

class Job {
 public:
  // A thread takes `run_length` neighbouring samples at a time.
  explicit Job(size_t count, size_t run_length = 1)
      : count_(count), run_length_(run_length), unfinished_(count) {}
  virtual ~Job() = default;

  size_t count() const { return count_; }
  size_t unstarted() const { return count_ - std::min<size_t>(next_, count_); }
  // Runs samples until none is left to start.
  void work();
  // True once every sample is done, false if the job was cancelled first.
  bool wait();
  // True if wait() would now return at once.
  bool settles_within(double seconds);
  // On return no thread touches the caller's memory again. A thread that is stuck on a file is not
  // waited for.
  void cancel();

 protected:
  // Whether the thread that runs this sample goes on to the next.
  bool continues(size_t sample) const { return (sample + 1) % run_length_ && sample + 1 < count_; }

  // Held while a sample uses memory that the job does not own. False after cancel().
  class Access {
   public:
    explicit Access(Job& job);
    Access(const Access&) = delete;
    ~Access();
    explicit operator bool() const { return granted_; }

   private:
    Job& job_;
    bool granted_;
  };

  virtual void run(size_t sample) noexcept = 0;

 private:
  const size_t count_, run_length_;
  std::atomic<size_t> next_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t unfinished_;
  int accesses_ = 0;
  bool cancelled_ = false;
};

class Pool {
 public:
  static constexpr size_t kSmallStack = 256 << 10;  // For threads that only wait for files.

  // Throws if not even one of the threads can be started. A `stack` of 0 is the usual size.
  explicit Pool(int threads, size_t stack = 0);
  Pool(const Pool&) = delete;
  ~Pool() { close(); }

  int threads() const;
  // Lets it start threads, up to so many in all, while samples wait for one.
  void allow(int threads);
  // An `urgent` job goes before the others. False if it has no thread to do it. A closed pool
  // cancels the job.
  bool submit(std::shared_ptr<Job> job, bool urgent = false);
  // Cancels every unfinished job and joins the threads. One that is stuck on a file is left to end
  // by itself.
  void close();

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable has_work, thread_ended;
    std::deque<std::shared_ptr<Job>> waiting[2];  // The urgent ones come first.
    std::vector<std::shared_ptr<Job>> current;    // By thread.
    size_t ended = 0;
    bool closed = false;
  };
  struct Start {
    std::shared_ptr<Shared> shared;
    size_t index;
  };

  static void* serve(void* start);
  // These two need the lock.
  bool start_thread();
  void start_for_waiting_samples();

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::vector<pthread_t> threads_;
  const size_t stack_;
  size_t allowed_ = 0;
};

}  // namespace fastload
