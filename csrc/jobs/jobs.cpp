#include "jobs/jobs.h"

#include <algorithm>
#include <utility>

#include "base/stopwatch.h"
#include "jpeg/encoder.h"
#include "source/mapping.h"

namespace fastload {
namespace {

// A batch larger than this has left the caches by the time anyone reads it.
constexpr size_t kCacheableBytes = size_t{4} << 20;

// At worst: a progressive JPEG's coefficients, and two whole images for a warp.
constexpr int64_t kWorkingBytesPerPixel = 14;

struct Workspace {
  Source source;
  Plan plan;
  std::vector<Plan> shared_plans;
  Scratch shared_pixels;
  Renderer renderer;
};

Workspace& workspace() {
  thread_local Workspace instance;
  return instance;
}

// Gives copies, since a step may write into what it has read.
class PartReader : public RowReader {
 public:
  explicit PartReader(const Image& part) : part_(part) {}
  Image read(int count, Scratch& scratch) override {
    const Image rows = scratch.image({part_.size.width, count});
    for (int y = 0; y < count; ++y) {
      std::memcpy(rows.row(y), part_.row(next_++), size_t{kLanes} * part_.size.width);
    }
    return rows;
  }

 private:
  Image part_;
  int next_ = 0;
};

Span joined(Span a, Span b) {
  const int begin = std::min(a.begin, b.begin);
  return {begin, std::max(a.end(), b.end()) - begin};
}

// A small image takes microseconds, and is best fetched while the one before it is written.
size_t run_length(const std::vector<Sample>& samples) {
  const bool light = std::all_of(samples.begin(), samples.end(), [](const Sample& sample) {
    return sample.record.kind == kArray ||
           (sample.record.kind == kRaw && sample.record.length < 65536);
  });
  return light ? 16 : 1;
}

}  // namespace

SampleJob::SampleJob(Work work)
    : Job(work.samples.size(), run_length(work.samples)), work_(std::move(work)) {
  Mapping::guard();
}

Plan& SampleJob::plan_for(Sample& sample, const Source& source) const {
  const Size original = source.original(), stored = source.stored();
  Plan& plan = workspace().plan;
  sample.original = original;
  sample.stored = stored;
  sample.reduction = 1;
  make_plan(sample.steps, sample.program->operations, sample.params, original, plan);
  read_copy(plan, original, stored);
  return plan;
}

std::vector<size_t> SampleJob::chain(size_t first) const {
  std::vector<size_t> indices{first};
  while (const size_t next = work_.samples[indices.back()].next) indices.push_back(next);
  return indices;
}

void SampleJob::run(size_t index) noexcept {
  Sample& sample = work_.samples[index];
  Source& source = workspace().source;
  if (sample.follows) return;
  Stopwatch watch;
  std::optional<MemoryGate::Ticket> ticket;
  const auto wait_for_memory = [&] {
    sample.read_seconds = watch.lap();
    ticket.emplace(work_.gate.get(), source.stored().area() * kWorkingBytesPerPixel);
    watch.lap();
    return true;
  };
  try {
    // A file is read without access, since nobody waits for a thread that is stuck on one.
    const bool in_file = sample.record.kind == kFile;
    if (!in_file || (source.open_file(sample.path, work_.max_pixels) && wait_for_memory())) {
      const Access access(*this);
      if (!access) return;
      if (!sample.record.is_image_file()) {
        source.open_record(sample.record);
        sample.read_seconds = watch.lap();
      }
      if (sample.record.kind != kEncoded ||
          (source.open_encoded(sample.record, work_.max_pixels) && wait_for_memory())) {
        const auto& compiled = sample.steps.empty() ? sample.program->operations : sample.steps;
        if (!compiled.empty() && std::holds_alternative<Indices>(compiled[0])) source.use_indices();
        process(index, source);
        source.check_unchanged();
      }
    }
  } catch (const Unfit&) {
    sample.outcome = Outcome::kUnfit;
  } catch (const Damaged&) {
    sample.outcome = Outcome::kDamaged;
  } catch (...) {
    // The sample goes to Pillow, on a thread that can raise whatever is wrong with it.
  }
  sample.decode_seconds = source.close();
  sample.other_seconds = watch.lap() - sample.decode_seconds;
}

Renderer& RenderJob::renderer() { return workspace().renderer; }

void RenderJob::process(size_t index, Source& source) {
  sample(index).next ? process_shared(index, source) : process_alone(index, source);
}

void RenderJob::process_shared(size_t first, Source& source) {
  std::vector<Plan>& plans = workspace().shared_plans;
  const std::vector<size_t> indices = chain(first);
  plans.resize(indices.size());
  std::optional<Window> all;
  for (size_t i = 0; i < plans.size(); ++i) {
    try {
      const auto [x, y] = (plans[i] = plan_for(sample(indices[i]), source)).window;
      all = all ? Window{joined(all->x, x), joined(all->y, y)} : Window{x, y};
    } catch (const Unfit&) {
      sample(indices[i]).outcome = Outcome::kUnfit;
    }
  }
  if (!all) return;
  Scratch& memory = workspace().shared_pixels;
  const Image pixels = source.rows(sample(first).program->kernels, *all).read(all->y.count, memory);
  for (size_t i = 0; i < plans.size(); ++i) {
    if (sample(indices[i]).outcome == Outcome::kUnfit) continue;
    const auto [x, y] = plans[i].window;
    PartReader part(
        pixels.part({{x.begin - all->x.begin, x.count}, {y.begin - all->y.begin, y.count}}));
    render(indices[i], plans[i], part);
  }
  memory.trim();
}

void RenderJob::process_alone(size_t index, Source& source) {
  Sample& sample = this->sample(index);
  Plan& plan = plan_for(sample, source);
  if (const double margin = sample.program->reduction_margin) {
    sample.reduction = source.reduction_within(spare_resolution(plan) / margin);
  }
  if (sample.reduction > 1) {
    sample.stored = reduced(source.stored(), sample.reduction);
    read_copy(plan, sample.original, sample.stored, sample.reduction);
  }
  const Program& program = *sample.program;
  render(index, plan,
         source.rows(program.kernels, plan.window, sample.reduction, program.reads_once));
}

void RenderJob::render_pixels(size_t index, const uint8_t* rgb, Size size) {
  const Access access(*this);
  if (!access) return;
  const Record& record = sample(index).record;
  Stopwatch watch;
  Source& source = workspace().source;
  source.open_record(packed_pixels(rgb, size, record.is_scaled() ? record.original() : size));
  try {
    process_alone(index, source);
  } catch (const Unfit&) {
    sample(index).outcome = Outcome::kUnfit;
  }
  sample(index).other_seconds += watch.lap();
}

void RenderJob::render(size_t index, const Plan& plan, RowReader& source) {
  Sample& sample = this->sample(index);
  const Program& program = *sample.program;
  const size_t bytes = program.writer.bytes(plan.size);
  const Bytes place =
      batch_.data ? Bytes{batch_.data + index * bytes, batch_.image_bytes} : sample.target;
  if (!place.data) {
    if ((own_bytes_ += bytes) > room()) throw Unfit{};
    sample.contents.resize(bytes);
  } else if (bytes != place.size) {
    throw Unfit{};  // The file has been replaced since its place was measured.
  }
  uint8_t* out = place.data ? const_cast<uint8_t*>(place.data) : sample.contents.data();
  const MemoryHints hints{place.size * count() > kCacheableBytes,
                          continues(index) ? this->sample(index + 1).record.bytes() : Bytes{}};
  renderer().render(program, plan, source, hints, out);
  if (program.tile_quality) sample.contents = encode_tiles(out, plan.size, program.tile_quality);
  sample.size = plan.size;
  sample.outcome = Outcome::kDone;
}

void ReadJob::process(size_t index, Source& source) {
  if (!source.is_jpeg()) return;
  Sample& sample = this->sample(index);
  sample.window = plan_for(sample, source).window;
  for (size_t other = sample.next; other; other = this->sample(other).next) {
    const auto [x, y] = plan_for(this->sample(other), source).window;
    sample.window = {joined(sample.window.x, x), joined(sample.window.y, y)};
  }
  const Window held = source.copy_jpeg(sample.window, sample.contents);
  sample.size = source.stored();
  sample.left = held.x.begin;
  sample.top = held.y.begin;
  sample.outcome = Outcome::kDone;
}

}  // namespace fastload
