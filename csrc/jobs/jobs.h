// The work of one batch: rendering it on the CPU, or only reading it for a GPU decoder.
#pragma once

#include <string>

#include "jobs/gate.h"
#include "jobs/pool.h"
#include "render/render.h"
#include "source/source.h"

namespace fastload {

enum class Outcome : uint8_t { kDone, kNeedsPillow, kUnfit, kDamaged };

struct Sample {
  Record record{};
  std::string path;  // Where the record's kind is kFile.
  const Program* program = nullptr;
  std::vector<Operation> steps;  // Its own, which come before the program's.
  Bytes params;                  // For the program's random operations.
  // Samples that have one source are chained, and the first of them decodes it for all.
  size_t next = 0;
  bool follows = false;
  Bytes target;  // Its place, where the batch is not of equal images.

  Outcome outcome = Outcome::kNeedsPillow;
  Size original, stored, size;    // Of the source, of the copy that is read, and of the result.
  int reduction = 1;              // At which a JPEG was decoded.
  std::vector<uint8_t> contents;  // The result, where there is no batch to write into.
  int left = 0, top = 0;          // Of a ReadJob's JPEG, within the stored image.
  Window window;                  // That a ReadJob's sample needs of the stored image.
  float read_seconds = 0, decode_seconds = 0, other_seconds = 0;
};

struct Work {
  std::vector<std::shared_ptr<const Program>> programs;  // Those that the samples point to.
  std::vector<Sample> samples;
  int64_t max_pixels = 0;
  std::shared_ptr<MemoryGate> gate;
};

// Equal images, one after another. Without `data`, a sample that has no target gets new memory.
struct Batch {
  uint8_t* data = nullptr;
  size_t image_bytes = 0;
};

// Sorts out where each sample comes from, and how it went.
class SampleJob : public Job {
 public:
  explicit SampleJob(Work work);
  // After wait().
  Sample& sample(size_t index) { return work_.samples.at(index); }

 protected:
  // The plan that reads a sample's pixels from the copy that `source` stores.
  Plan& plan_for(Sample& sample, const Source& source) const;
  // The indices of the chain that starts with this sample.
  std::vector<size_t> chain(size_t first) const;
  int64_t room() const { return work_.gate ? work_.gate->room() : INT64_MAX; }

 private:
  void run(size_t index) noexcept final;
  virtual void process(size_t index, Source& source) = 0;

  Work work_;
};

class RenderJob : public SampleJob {
 public:
  RenderJob(Work work, Batch batch) : SampleJob(std::move(work)), batch_(batch) {}
  // Renders a sample from packed RGB that was decoded elsewhere, on the calling thread.
  void render_pixels(size_t index, const uint8_t* rgb, Size size);
  // Of the results that have no place in a batch. Those beyond the room count as unfit.
  int64_t own_bytes() const { return own_bytes_; }

 protected:
  static Renderer& renderer();  // This thread's.

 private:
  void process(size_t index, Source& source) override;
  void process_alone(size_t index, Source& source);
  void process_shared(size_t first, Source& source);
  virtual void render(size_t index, const Plan& plan, RowReader& source);

  Batch batch_;
  std::atomic<int64_t> own_bytes_{0};
};

// Gives each sample that it can as an ordinary JPEG: a whole file, or the tiles under its crop.
class ReadJob : public SampleJob {
 public:
  using SampleJob::SampleJob;

 private:
  void process(size_t index, Source& source) override;
};

}  // namespace fastload
