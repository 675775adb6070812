#include "jobs/window_job.h"

#include <algorithm>

namespace fastload {
namespace {

// A larger window costs more to pin and upload than to shrink, and a batch of them is gigabytes.
constexpr int64_t kLargestWindow = 1 << 20;

bool gives_floats(const Step& step) {
  return step.border.floats || step.paint.floats || step.computes_floats();
}

// The first steps of a plan: as many as it takes to make a large window small.
void start_of(const Plan& plan, Plan& start) {
  const auto size_at = [&](auto end) {
    return end == plan.steps.begin() ? plan.window.size() : end[-1].gives.size();
  };
  auto end = plan.steps.begin();
  for (auto step = end; size_at(end).area() > kLargestWindow; ++step) {
    if (step == plan.steps.end() || gives_floats(*step)) break;
    if (step->gives.size().area() <= kLargestWindow) end = step + 1;
  }
  start.steps.assign(plan.steps.begin(), end);
  start.window = plan.window;
  start.size = size_at(end);
}

}  // namespace

void WindowJob::render(size_t index, const Plan& plan, RowReader& source) {
  thread_local Plan start;
  start_of(plan, start);
  Sample& sample = this->sample(index);
  const Writer& writer = sample.program->writer;
  Placed& placed = windows_[index];
  placed.bytes = writer.bytes(start.size);
  placed.offset = used_.fetch_add(placed.bytes);
  const bool fits = placed.offset + placed.bytes <= capacity_;
  sample.contents.resize(fits ? 0 : placed.bytes);
  renderer().render(*sample.program, start, source, {},
                    fits ? arena_ + placed.offset : sample.contents.data());

  const int pixel = static_cast<int>(writer.bytes({1, 1})), row = pixel * start.size.width;
  const auto [x, y] = start.steps.empty() ? plan.window : start.steps.back().gives;
  placed.pixels = {int64_t(placed.offset) - int64_t{row} * y.begin - int64_t{pixel} * x.begin,
                   {row, pixel, pixel > 1},
                   {sample.original.height, sample.original.width},
                   {sample.stored.height, sample.stored.width},
                   sample.reduction,
                   static_cast<int32_t>(start.steps.size())};
  sample.size = plan.size;
  sample.outcome = Outcome::kDone;
}

Pixels WindowJob::pixels(size_t index) {
  return sample(index).outcome == Outcome::kDone ? windows_[index].pixels : Pixels{};
}

void WindowJob::copy_to(uint8_t* arena) {
  for (size_t i = 0; i < count(); ++i) {
    if (sample(i).outcome != Outcome::kDone) continue;
    const auto& [pixels, offset, bytes] = windows_[i];
    const std::vector<uint8_t>& spilled = sample(i).contents;
    std::memcpy(arena + offset, spilled.empty() ? arena_ + offset : spilled.data(), bytes);
  }
}

}  // namespace fastload
