#include "gpu/schedule.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "plan/erase.h"
#include "render/blur.h"

namespace fastload {
namespace {

constexpr int kLineWords = 6;
constexpr int kSurveyWords = 3 * 256;               // Enough for a table of levels.
constexpr int64_t kLargestArea = int64_t{1} << 29;  // The kernels count elements in 32 bits.

void set_pair(int32_t (&pair)[2], int y, int x) {
  pair[0] = y;
  pair[1] = x;
}

void set_origin_in_needs(Pass& pass, const Step& step) {
  set_pair(pass.origin, step.gives.y.begin - step.needs.y.begin,
           step.gives.x.begin - step.needs.x.begin);
}

bool only_reorients(const Step& step) {
  return step.passes_through() || step.kind == StepKind::kFlip || step.kind == StepKind::kTranspose;
}

}  // namespace

// Each of these is its own inverse, so it serves for a target as well as for a source.
void Schedule::View::reorient(const Step& step) {
  if (step.kind == StepKind::kTranspose) {
    std::swap(strides[0], strides[1]);
    std::swap(size.width, size.height);
  } else if (step.flip_x || step.flip_y) {
    int& stride = strides[step.flip_x];
    offset += int64_t{stride} * ((step.flip_x ? size.width : size.height) - 1);
    stride = -stride;
  }
}

Schedule::Schedule(Size size, int channels, bool channels_last, const std::vector<float>& lines)
    : size_(size), channels_(channels), channels_last_(channels_last) {
  append(lines.data(), lines.size());
}

template <typename Word>
int32_t Schedule::append(const Word* words, size_t count) {
  static_assert(sizeof(Word) == sizeof(int32_t));
  const size_t start = words_.size();
  words_.resize(start + count);
  if (words && count) std::memcpy(&words_[start], words, count * sizeof(Word));
  return static_cast<int32_t>(start);
}

void Schedule::write(Pass& pass, const View& view) {
  pass.target = view.offset;
  std::copy_n(view.strides, 3, pass.target_strides);
  set_pair(pass.target_size, view.size.height, view.size.width);
}

// A pass from the image so far to a new one. Offsets count from the start of each image for now.
Pass& Schedule::next(PassKind kind, Size size, bool floats) {
  if (std::max(size.area(), image_.size.area()) > kLargestArea) {
    throw std::length_error("an image is too large for the GPU's kernels. Use engine='cpu'.");
  }
  Pass& pass = passes_.emplace_back(kind, Pass{}).second;
  pass.source = image_.offset;
  std::copy_n(image_.strides, 3, pass.source_strides);
  set_pair(pass.source_size, image_.size.height, image_.size.width);
  pass.sample = samples_;
  pass.line = pass.extras = -1;
  pass.floats = floats_ = floats;
  image_ = {0, {size.width, 1, static_cast<int>(size.area())}, size};
  write(pass, image_);
  return pass;
}

void Schedule::add(const Plan& plan, const Pixels& pixels, int compiled) {
  if (plan.size != size_) throw std::logic_error("the compiled's result does not fit the batch");
  const auto begin = plan.steps.begin() + pixels.steps_done;
  const Window window = pixels.steps_done ? begin[-1].gives : plan.window;
  const auto [row, pixel, channel] = pixels.strides;
  image_ = {pixels.address + int64_t{row} * window.y.begin + int64_t{pixel} * window.x.begin,
            {row, pixel, channel},
            window.size()};
  floats_ = false;
  passes_.clear();

  const int area = static_cast<int>(size_.area());
  View place{int64_t{samples_} * channels_ * area, {size_.width, 1, area}, size_};
  if (channels_last_) place = {place.offset, {size_.width * channels_, channels_, 1}, size_};
  auto end = plan.steps.end();
  while (end != begin && only_reorients(end[-1])) place.reorient(*--end);
  std::for_each(begin, end, [&](const Step& step) { add_step(step); });
  if (passes_.empty()) next(PassKind::kGather, image_.size, false);

  // Each pass reads what the one before it wrote, so two parts of the scratch memory take turns.
  int64_t room[2] = {};
  for (size_t i = 0; i + 1 < passes_.size(); ++i) {
    room[i % 2] = std::max(room[i % 2], int64_t{3} * passes_[i].second.target_strides[2]);
  }
  const int64_t starts[2] = {scratch_, scratch_ + room[0]};
  scratch_ += room[0] + room[1];
  rounds_.resize(std::max(rounds_.size(), passes_.size()));
  for (size_t i = 0; i < passes_.size(); ++i) {
    auto& [kind, pass] = passes_[i];
    if (i) pass.source += starts[(i - 1) % 2];
    pass.target = starts[i % 2];
    if (i + 1 == passes_.size()) {
      write(pass, place);
      pass.line = compiled * kLineWords;
    }
    rounds_[i][size_t(kind)].push_back(pass);
    if (kind == PassKind::kAdjust && pass.extras >= 0 && pass.mode != int(Adjustment::kLookUp)) {
      rounds_[i][size_t(PassKind::kSurvey)].push_back(pass);
    }
  }
  ++samples_;
}

std::vector<Launch> Schedule::finish() {
  std::vector<Launch> launches;
  words_.resize(words_.size() + words_.size() % 2);  // A pass begins with 64-bit fields.
  for (size_t round = 0; round < rounds_.size(); ++round) {
    for (size_t kind = 0; kind < rounds_[round].size(); ++kind) {
      const std::vector<Pass>& passes = rounds_[round][kind];
      if (passes.empty()) continue;
      int64_t area = 0;
      for (const Pass& pass : passes) {
        area = std::max(area, int64_t{pass.target_size[0]} * pass.target_size[1]);
      }
      const int32_t first = append(reinterpret_cast<const int32_t*>(passes.data()),
                                   passes.size() * sizeof(Pass) / sizeof(int32_t));
      launches.push_back({PassKind(kind), round > 0, first, int(passes.size()), area});
    }
  }
  return launches;
}

void Schedule::add_step(const Step& step) {
  if (only_reorients(step)) return image_.reorient(step);
  switch (step.kind) {
    case StepKind::kWarp:
      return add_warp(step);
    case StepKind::kAdjust:
      return add_adjust(step);
    case StepKind::kBlur:
      return add_blur(step);
    case StepKind::kErase:
      return add_erase(step);
    default:
      const bool filters = step.kind == StepKind::kResize && !step.resampler.nearest();
      return filters ? add_resize(step) : add_gather(step);
  }
}

void Schedule::add_gather(const Step& step) {
  Pass& pass = next(PassKind::kGather, step.gives.size(), floats_ || step.border.floats);
  if (step.kind == StepKind::kPad) {
    // The window ends at each edge that the border is made from, so it stands for the image.
    set_origin_in_needs(pass, step);
    pass.origin[0] -= step.top;
    pass.origin[1] -= step.left;
    pass.border = int(step.border.mode);
    std::copy_n(step.border.fill.begin(), 3, pass.fill);
    return;
  }
  // Rounding error picks between equally near pixels, so the choice is made here, as for the CPU.
  std::vector<int> rows, columns;
  nearest_sources(step.vertical, step.resampler.filter, step.gives.y, rows);
  nearest_sources(step.horizontal, step.resampler.filter, step.gives.x, columns);
  pass.extras = append(rows.data(), rows.size());
  append(columns.data(), columns.size());
  set_pair(pass.origin, -step.needs.y.begin, -step.needs.x.begin);
}

void Schedule::add_resize(const Step& step) {
  const Resampler& resampler = step.resampler;
  Pass& pass =
      next(PassKind::kResize, step.gives.size(), resampler.arithmetic == Arithmetic::kFloats);
  pass.mode = int(resampler.filter);
  const bool on_opencv = resampler.arithmetic == Arithmetic::kOpenCv;
  pass.backend = int(on_opencv ? Arithmetic::kRoundedFloats : resampler.arithmetic);
  pass.border = int(resampler.antialias ? BorderMode::kConstant : BorderMode::kEdge);
  const auto start = [](const Stretch& stretch, Span gives, Span needs) {
    return static_cast<float>(stretch.offset + gives.begin * stretch.scale() - needs.begin);
  };
  pass.matrix[0] = static_cast<float>(step.horizontal.scale());
  pass.matrix[2] = start(step.horizontal, step.gives.x, step.needs.x);
  pass.matrix[4] = static_cast<float>(step.vertical.scale());
  pass.matrix[5] = start(step.vertical, step.gives.y, step.needs.y);
  pass.option = step.goes_down_first();
  if (pass.option) {  // The kernel then works on the transpose.
    std::swap(pass.source_strides[0], pass.source_strides[1]);
    std::swap(pass.source_size[0], pass.source_size[1]);
    std::swap(pass.matrix[0], pass.matrix[4]);
    std::swap(pass.matrix[2], pass.matrix[5]);
  }
}

void Schedule::add_warp(const Step& step) {
  const Sampling& sampling = step.sampling;
  Pass& pass = next(PassKind::kWarp, step.gives.size(), sampling.backend == Backend::kFloats);
  const bool on_pillow = sampling.backend == Backend::kPillow;
  set_pair(pass.origin, step.gives.y.begin, step.gives.x.begin);
  pass.mode = int(sampling.filter);
  pass.backend = int(sampling.backend);
  pass.border = int(on_pillow ? BorderMode::kEdge : BorderMode::kConstant);
  pass.option = sampling.masks;
  std::copy(step.matrix.begin(), step.matrix.end(), pass.matrix);
  std::copy_n(sampling.fill.begin(), 3, pass.fill);
  std::copy_n(sampling.zero.begin(), 3, pass.zero);
  if (on_pillow && sampling.filter < Filter::kBilinear && !step.projects) {
    if (const auto terms = in_fixed_point(step.matrix, step.out)) {
      pass.extras = append(terms->data(), terms->size());
    }
  }
}

void Schedule::add_adjust(const Step& step) {
  Pass& pass = next(PassKind::kAdjust, step.gives.size(), step.backend == Backend::kFloats);
  set_origin_in_needs(pass, step);
  pass.mode = int(step.adjustment);
  pass.backend = int(step.backend);
  pass.amount = static_cast<float>(step.amount);
  if (step.adjustment == Adjustment::kHue) {  // In the steps that the backend counts a turn in.
    pass.amount = static_cast<float>(
        step.backend == Backend::kPillow ? std::trunc(step.amount * 255) : step.amount * 6);
  }
  if (step.adjustment == Adjustment::kContrast || step.adjustment == Adjustment::kAutocontrast) {
    pass.extras = append<int32_t>(nullptr, 6);
  } else if (step.adjustment == Adjustment::kEqualize) {
    pass.extras = append<int32_t>(nullptr, kSurveyWords);
  } else if (step.adjustment == Adjustment::kShiftHsv) {
    std::copy_n(step.shifts.begin(), 3, pass.fill);
  } else if (step.adjustment == Adjustment::kLookUp) {
    const auto* table = reinterpret_cast<const uint8_t*>(step.look_up->table.data());
    const std::vector<int32_t> levels(table, table + 3 * 256);
    pass.extras = append(step.look_up->channels.data(), 3);
    append(levels.data(), levels.size());
  }
}

void Schedule::add_blur(const Step& step) {
  const bool in_boxes = !step.kernel.width;
  const int repeats = in_boxes ? Box::kPasses : 1;
  std::vector<float> weights;
  for (const bool vertical : {false, true}) {
    blur_weights(vertical ? step.kernel.height : step.kernel.width, step.amount, weights);
    const int32_t extras = append(weights.data(), weights.size());
    const Span wanted = vertical ? step.gives.y : step.gives.x;
    for (int left = repeats; left--;) {  // The last pass along an axis cuts it to what is wanted.
      Size size = image_.size;
      if (!left) (vertical ? size.height : size.width) = wanted.count;
      const bool floats = !in_boxes && (!vertical || step.backend == Backend::kFloats);
      Pass& pass = next(PassKind::kBlur, size, floats);
      set_pair(pass.box, 1, 1);
      pass.box[!vertical] = static_cast<int>(weights.size());
      pass.origin[!vertical] = (left ? 0 : wanted.begin) - pass.box[!vertical] / 2;
      pass.border = int(in_boxes ? BorderMode::kEdge : BorderMode::kReflect);
      pass.extras = extras;
    }
  }
}

void Schedule::add_erase(const Step& step) {
  const Paint& paint = step.paint;
  Pass& pass = next(PassKind::kErase, step.gives.size(), floats_ || paint.floats);
  const auto [x, y] = erased_part(step);
  set_pair(pass.origin, y.begin, x.begin);
  set_pair(pass.box, y.count, x.count);
  std::copy_n(paint.fill.begin(), 3, pass.fill);
  if (paint.noise == Noise::kNone) return;
  std::vector<float> levels;
  erase(step, [&](const Painted& painted, int, int) {
    levels.insert(levels.end(), painted.levels.begin(), painted.levels.end());
  });
  pass.extras = append(levels.data(), levels.size());
}

}  // namespace fastload
