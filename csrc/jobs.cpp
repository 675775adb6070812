#include "jobs.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "file.h"
#include "jpeg_reader.h"
#include "jpeg_writer.h"
#include "tiles.h"

namespace fastload {
namespace {

// A batch larger than this has left the caches by the time anyone reads it.
constexpr size_t kCacheableBytes = size_t{4} << 20;

struct Workspace {
  Scratch jpeg;
  Plan plan;
  Renderer renderer;
};

Workspace& workspace() {
  thread_local Workspace instance;
  return instance;
}

class Stopwatch {
 public:
  // The seconds since the last lap.
  float lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<float>(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// Decoding takes turns with the resize, so each strip is timed.
class TimedJpegReader : public RowReader {
 public:
  TimedJpegReader(Bytes jpeg, int reduction, Window window, float& seconds)
      : seconds_(seconds), reader_(jpeg, reduction, window) {
    seconds_ += watch_.lap();
  }
  Image read(int count, Scratch& scratch) override {
    watch_.lap();
    const Image rows = reader_.read(count, scratch);
    seconds_ += watch_.lap();
    return rows;
  }

 private:
  float& seconds_;
  Stopwatch watch_;
  JpegReader reader_;
};

int largest_reduction(double spare) { return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1; }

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
    : Job(work.samples.size(), run_length(work.samples)), work_(std::move(work)) {}

Plan& SampleJob::plan_for(Sample& sample, Size original, Size stored) const {
  Plan& plan = workspace().plan;
  sample.original = original;
  sample.stored = stored;
  sample.reduction = 1;
  draw(sample.program->operations, work_.key, sample.position, original, plan);
  read_copy(plan, original, stored);
  return plan;
}

void SampleJob::run(size_t index) noexcept {
  Sample& sample = work_.samples[index];
  Scratch& scratch = workspace().jpeg;
  Stopwatch watch;
  try {
    if (sample.record.kind != kFile) {
      const Access access(*this);
      if (!access) return;
      sample.record.check();
      sample.read_seconds = watch.lap();
      from_record(index, sample.record);
    } else if (takes_files()) {
      const Bytes file = read_jpeg_file(sample.path, scratch);
      sample.read_seconds = watch.lap();
      if (const auto size = ordinary_jpeg_size(file, work_.max_pixels)) {
        const Access access(*this);
        if (access) from_file(index, file, *size);
      }
    }
  } catch (const Unfit&) {
    sample.outcome = Outcome::kUnfit;
  } catch (const Damaged&) {
    sample.outcome = Outcome::kDamaged;
  } catch (...) {
    // The sample goes to Pillow, on a thread that can raise whatever is wrong with it.
  }
  sample.other_seconds = watch.lap() - sample.decode_seconds;
  scratch.trim();
}

Renderer& RenderJob::renderer() { return workspace().renderer; }

bool RenderJob::takes_files() const { return libjpeg_version(); }

void RenderJob::from_file(size_t index, Bytes jpeg, Size size) {
  Plan& plan = plan_for(sample(index), size, size);
  const double margin = sample(index).program->reduction_margin;
  const int reduction = margin ? largest_reduction(spare_resolution(plan) / margin) : 1;
  sample(index).reduction = reduction;
  sample(index).stored = reduced(size, reduction);
  read_copy(plan, size, sample(index).stored, reduction);
  TimedJpegReader source(jpeg, reduction, plan.window, sample(index).decode_seconds);
  render(index, plan, source);
}

void RenderJob::from_record(size_t index, const Record& record) {
  const Plan& plan = plan_for(sample(index), record.original(), record.stored());
  if (record.kind != kTiles) {
    PixelReader source(sample(index).program->kernels, record, plan.window);
    return render(index, plan, source);
  }
  const auto [x, y] = plan.window;
  const Piece piece = splice_tiles(record.bytes(), record.stored(), plan.window, workspace().jpeg);
  TimedJpegReader source(piece.jpeg, 1,
                         {{x.begin - piece.left, x.count}, {y.begin - piece.top, y.count}},
                         sample(index).decode_seconds);
  render(index, plan, source);
}

void RenderJob::render_pixels(size_t index, const uint8_t* rgb, Size size) {
  const Access access(*this);
  if (!access) return;
  const Record& record = sample(index).record;
  Stopwatch watch;
  try {
    from_record(index, packed_pixels(rgb, size, record.kind == kFile ? size : record.original()));
  } catch (const Unfit&) {
    sample(index).outcome = Outcome::kUnfit;
  }
  sample(index).other_seconds += watch.lap();
}

void RenderJob::render(size_t index, const Plan& plan, RowReader& source) {
  Sample& sample = this->sample(index);
  const Program& program = *sample.program;
  const size_t bytes = program.writer.bytes(plan.size);
  if (!batch_.data) {
    sample.contents.resize(bytes);
  } else if (bytes != batch_.image_bytes) {
    throw std::logic_error("the recipe's result does not fit its place in the batch");
  }
  uint8_t* out = batch_.data ? batch_.data + index * bytes : sample.contents.data();
  const MemoryHints hints{batch_.image_bytes * count() > kCacheableBytes,
                          continues(index) ? this->sample(index + 1).record.bytes() : Bytes{}};
  renderer().render(program, plan, source, hints, out);
  if (program.tile_quality) sample.contents = encode_tiles(out, plan.size, program.tile_quality);
  sample.size = plan.size;
  sample.outcome = Outcome::kDone;
}

void ReadJob::from_file(size_t index, Bytes jpeg, Size size) {
  Sample& sample = this->sample(index);
  sample.window = plan_for(sample, size, size).window;
  sample.contents.assign(jpeg.data, jpeg.data + jpeg.size);
  hide_exif(sample.contents.data(), jpeg.size);
  sample.size = size;
  sample.outcome = Outcome::kDone;
}

void ReadJob::from_record(size_t index, const Record& record) {
  if (record.kind != kTiles) return;
  Sample& sample = this->sample(index);
  const Plan& plan = plan_for(sample, record.original(), record.stored());
  const Piece piece = splice_tiles(record.bytes(), record.stored(), plan.window, workspace().jpeg);
  sample.contents.assign(piece.jpeg.data, piece.jpeg.data + piece.jpeg.size);
  sample.size = record.stored();
  sample.window = plan.window;
  sample.left = piece.left;
  sample.top = piece.top;
  sample.outcome = Outcome::kDone;
}

}  // namespace fastload
