// What Python holds of a pool and of a job. A handle cancels its job before it lets go of the
// Python objects that the job uses.
#pragma once

#include "base/keys.h"
#include "jobs/jobs.h"
#include "python/bindings.h"

namespace fastload {

struct PoolHandle : ProcessOwned<Pool> {
  PoolHandle(int threads, int64_t room, size_t stack = 0)
      : ProcessOwned(std::make_shared<Pool>(threads, stack)),
        gate(std::make_shared<MemoryGate>(room)) {}

  ProcessOwned<MemoryGate> gate;
};

template <typename T>
class JobHandle : public ProcessOwned<T> {
 public:
  // Without a pool, the job is done on this thread.
  JobHandle(PoolHandle* pool, std::shared_ptr<T> job, py::object borrowed = {})
      : ProcessOwned<T>(job), borrowed_(std::move(borrowed)) {
    if (pool) {
      pool->get()->submit(std::move(job));
    } else {
      without_gil([&] { job->work(); });
    }
  }
  // For a job that has been submitted.
  JobHandle(std::shared_ptr<T> job, py::object borrowed)
      : ProcessOwned<T>(std::move(job)), borrowed_(std::move(borrowed)) {}
  ~JobHandle() {
    if (!this->inherited()) this->get()->cancel();
  }

  // Letting go of the GIL may mean waiting to get it back, so a finished job does not.
  bool settles_within(double seconds) {
    bool settled = this->get()->settles_within(0);
    if (!settled) without_gil([&] { settled = this->get()->settles_within(seconds); });
    return settled;
  }

  bool wait() {
    if (!this->get()->settles_within(0)) without_gil([&] { this->get()->wait(); });
    return this->get()->wait();
  }

 private:
  py::object borrowed_;
};

// An array of keys is uint64, and has two columns.
inline const Key* keys_in(const Array<uint64_t>& array) {
  if (array.ndim() != 2 || array.shape(1) != 2) throw py::value_error("keys have two columns");
  return reinterpret_cast<const Key*>(array.data());
}

struct TableHandle {
  explicit TableHandle(Array<uint64_t> array)
      : keys(std::move(array)), table(keys_in(keys), keys.size() / 2) {}

  Array<uint64_t> keys;
  KeyTable table;
};

using Programs = std::vector<std::shared_ptr<Program>>;

// The samples of a Request.
Work work_of(const py::object& request, const Programs& programs, int64_t max_pixels,
             const PoolHandle* pool);

}  // namespace fastload
