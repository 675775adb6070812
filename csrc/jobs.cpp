#include "jobs.h"

#include <stdexcept>

#include "file.h"
#include "jpeg_reader.h"

namespace fastload {
namespace {

// A batch larger than this has left the caches by the time anyone reads it.
constexpr size_t kCacheableBytes = size_t{4} << 20;

struct Workspace {
  Scratch file;
  Plan plan;
  Renderer renderer;
};

Workspace& workspace() {
  thread_local Workspace instance;
  return instance;
}

int largest_reduction(const Plan& plan) {
  const double spare = spare_resolution(plan);
  return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
}

}  // namespace

RenderJob::RenderJob(std::vector<Sample> samples, uint64_t key, int64_t max_pixels, Batch batch)
    : Job(samples.size()),
      samples_(std::move(samples)),
      key_(key),
      max_pixels_(max_pixels),
      batch_(batch) {}

void RenderJob::run(size_t index) noexcept {
  if (!libjpeg_version()) return;
  Scratch& scratch = workspace().file;
  try {
    const Bytes file = read_jpeg_file(samples_[index].path, scratch);
    if (const auto size = ordinary_jpeg_size(file, max_pixels_)) render_jpeg(index, file, *size);
  } catch (const Unfit&) {
    samples_[index].outcome = Outcome::kUnfit;
  } catch (...) {
    // The sample goes to Pillow, on a thread that can raise whatever is wrong, a lack of memory
    // too.
  }
  scratch.trim();
}

void RenderJob::render_jpeg(size_t index, Bytes file, Size size) {
  const Sample& sample = samples_[index];
  Plan& plan = workspace().plan;
  draw(sample.program->operations, key_, sample.position, size, plan);
  const int reduction = sample.program->approximate_decode ? largest_reduction(plan) : 1;
  if (reduction > 1)
    read_rescaled(plan, reduced(size, reduction), 1.0 / reduction, 1.0 / reduction);
  JpegReader source(file, reduction, plan.window);
  render(index, plan, source);
}

void RenderJob::render_pixels(size_t index, const uint8_t* rgb, Size size) {
  Sample& sample = samples_.at(index);
  Plan& plan = workspace().plan;
  try {
    draw(sample.program->operations, key_, sample.position, size, plan);
  } catch (const Unfit&) {
    sample.outcome = Outcome::kUnfit;
    return;
  }
  RgbReader source(sample.program->kernels, rgb, size.width, plan.window);
  render(index, plan, source);
}

void RenderJob::render(size_t index, const Plan& plan, RowReader& source) {
  const Access access(*this);
  if (!access) return;
  Sample& sample = samples_[index];
  const size_t bytes = sample.program->writer.bytes(plan.size);
  if (!batch_.data) {
    sample.own_pixels.reset(new uint8_t[bytes]);
  } else if (bytes != batch_.image_bytes) {
    throw std::logic_error("the recipe's result does not fit its place in the batch");
  }
  uint8_t* out = batch_.data ? batch_.data + index * bytes : sample.own_pixels.get();
  const bool bypass_cache = batch_.image_bytes * count() > kCacheableBytes;
  workspace().renderer.render(*sample.program, plan, source, bypass_cache, out);
  sample.size = plan.size;
  sample.outcome = Outcome::kDone;
}

ReadJob::ReadJob(const std::vector<std::string>& paths, int64_t max_pixels)
    : Job(paths.size()), files_(paths.size()), max_pixels_(max_pixels) {
  for (size_t i = 0; i < paths.size(); ++i) files_[i].path = paths[i];
}

void ReadJob::run(size_t index) noexcept {
  File& file = files_[index];
  try {
    const Bytes contents = read_jpeg_file(file.path, file.memory);
    if (const auto size = ordinary_jpeg_size(contents, max_pixels_)) {
      file.contents = contents;
      file.size = *size;
    }
  } catch (const std::bad_alloc&) {
    // Left to the CPU path, like any file that cannot be read here.
  }
}

}  // namespace fastload
