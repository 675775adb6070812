#include "gpu/schedule.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "plan/erase.h"
#include "render/blur.h"
#include "render/opencv_resize.h"
#include "render/pillow_warp.h"

namespace fastload {
namespace {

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

Schedule::Schedule(Size size, int channels, bool channels_last, std::vector<const Writer*> writers)
    : size_(size),
      channels_(channels),
      channels_last_(channels_last),
      writers_(std::move(writers)) {
  for (const Writer* writer : writers_) {
    const Levels& levels = writer->levels();
    lines_.push_back(append(levels.scale.data(), 3));
    append(levels.bias.data(), 3);
    append(reinterpret_cast<const float*>(levels.table.data()),
           levels.table.size() / sizeof(float));
  }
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
  if (plan.size != size_) throw std::logic_error("the transform's result does not fit the batch");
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
  const View unturned = place;
  auto end = plan.steps.end();
  while (end != begin && end[-1].erases_with_floats()) --end;
  const auto final_erases = end;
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
  const bool is_whole = !floats_ || std::none_of(plan.steps.begin(), plan.steps.end(),
                                                 std::mem_fn(&Step::computes_floats));
  for (size_t i = 0; i < passes_.size(); ++i) {
    auto& [kind, pass] = passes_[i];
    if (i) pass.source += starts[(i - 1) % 2];
    pass.target = starts[i % 2];
    if (i + 1 == passes_.size()) {
      write(pass, place);
      pass.line = lines_.at(compiled);
      pass.conversion = int(is_whole ? Conversion::kTable : Conversion::kLine);
    }
    place_in_round(i, kind, pass);
    if (kind == PassKind::kAdjust && pass.extras >= 0 && pass.mode != int(Adjustment::kLookUp)) {
      place_in_round(i, PassKind::kSurvey, pass);
    }
  }
  for (auto step = final_erases; step != plan.steps.end(); ++step) {
    add_final_erase(*step, unturned, compiled, passes_.size() + (step - final_erases));
  }
  ++samples_;
}

void Schedule::place_in_round(size_t round, PassKind kind, const Pass& pass) {
  rounds_.resize(std::max(rounds_.size(), round + 1));
  rounds_[round][size_t(kind)].push_back(pass);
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
      return step.sampling.backend == Backend::kPillow ? add_pillow_warp(step) : add_warp(step);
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

// For each output along an axis, its first input and then `count` weights.
int32_t Schedule::append_taps(const Step& step, bool is_vertical, int32_t& count) {
  const Stretch& stretch = is_vertical ? step.vertical : step.horizontal;
  const Span gives = is_vertical ? step.gives.y : step.gives.x;
  const int origin = (is_vertical ? step.needs.y : step.needs.x).begin;
  const Resampler& resampler = step.resampler;
  const auto start = static_cast<int32_t>(words_.size());
  if (resampler.arithmetic == Arithmetic::kOpenCv) {
    count = resampler.filter == Filter::kBicubic ? 4 : 2;
    for (int i = gives.begin; i < gives.end(); ++i) {
      const Neighbours found = neighbours(stretch, i, count, !is_vertical);
      words_.push_back(found.first - origin);
      words_.insert(words_.end(), found.weights, found.weights + count);
    }
  } else if (resampler.arithmetic == Arithmetic::kBytes) {
    make_fixed_taps(stretch, resampler, gives, taps_, fixed_taps_);
    count = taps_.count;
    for (size_t i = 0; i < fixed_taps_.first.size(); ++i) {
      words_.push_back(fixed_taps_.first[i]);
      append(&fixed_taps_.weights[i * fixed_taps_.count], count);
    }
  } else {
    make_taps(stretch, resampler, gives, taps_);
    count = taps_.count;
    const std::vector<float> weights(taps_.weights.begin(), taps_.weights.end());
    for (size_t i = 0; i < taps_.first.size(); ++i) {
      words_.push_back(taps_.first[i]);
      append(&weights[i * count], count);
    }
  }
  return start;
}

void Schedule::add_resize(const Step& step) {
  const Arithmetic arithmetic = step.resampler.arithmetic;
  Pass& pass = next(PassKind::kResize, step.gives.size(), arithmetic == Arithmetic::kFloats);
  pass.backend = int(arithmetic);
  pass.option = arithmetic == Arithmetic::kBytes && step.goes_down_first();
  pass.origin[0] = append_taps(step, !pass.option, pass.box[0]);
  pass.origin[1] = append_taps(step, pass.option, pass.box[1]);
  if (pass.option) {  // The kernel then works on the transpose.
    std::swap(pass.source_strides[0], pass.source_strides[1]);
    std::swap(pass.source_size[0], pass.source_size[1]);
  }
}

void Schedule::add_warp(const Step& step) {
  const Sampling& sampling = step.sampling;
  Pass& pass = next(PassKind::kWarp, step.gives.size(), sampling.backend == Backend::kFloats);
  set_pair(pass.origin, step.gives.y.begin, step.gives.x.begin);
  pass.mode = int(sampling.filter);
  pass.backend = int(sampling.backend);
  pass.option = sampling.masks;
  std::copy(step.matrix.begin(), step.matrix.end(), pass.matrix);
  std::copy_n(sampling.fill.begin(), 3, pass.fill);
  std::copy_n(sampling.zero.begin(), 3, pass.zero);
}

void Schedule::add_pillow_warp(const Step& step) {
  const Homography& m = step.matrix;
  const NearestWarp way = nearest_warp_of(step);
  const bool is_listed = way == NearestWarp::kAlongAxes || way == NearestWarp::kStepped;
  Pass& pass =
      next(is_listed ? PassKind::kGather : PassKind::kPillowWarp, step.gives.size(), false);
  std::copy_n(step.sampling.fill.begin(), 3, pass.fill);
  if (is_listed) {
    std::vector<int> rows, columns;
    if ((pass.option = way == NearestWarp::kStepped)) {
      stepped_pixels(step, rows, columns);
    } else {
      stepped_sources(m[5], m[4], step.in.height, step.gives.y, rows);
      stepped_sources(m[2], m[0], step.in.width, step.gives.x, columns);
    }
    pass.extras = append(rows.data(), rows.size());
    append(columns.data(), columns.size());
    return;
  }
  set_pair(pass.origin, step.gives.y.begin, step.gives.x.begin);
  pass.mode = int(step.sampling.filter);
  if ((pass.option = way == NearestWarp::kFixedPoint)) {
    const FixedPoint terms = *in_fixed_point(m, step.out);
    pass.extras = append(terms.data(), terms.size());
    return;
  }
  Homography terms = m;
  if (!step.projects) terms[6] = terms[7] = 0, terms[8] = 1;
  words_.resize(words_.size() + words_.size() % 2);
  pass.extras = append(reinterpret_cast<const int32_t*>(terms.data()), 2 * terms.size());
}

void Schedule::add_adjust(const Step& step) {
  Pass& pass = next(PassKind::kAdjust, step.gives.size(), step.backend == Backend::kFloats);
  set_origin_in_needs(pass, step);
  pass.mode = int(step.adjustment);
  pass.backend = int(step.backend);
  pass.amount = static_cast<float>(step.amount);
  if (step.adjustment == Adjustment::kSolarize && step.backend == Backend::kPillow) {
    pass.amount = static_cast<float>(std::ceil(step.amount));  // Pillow compares doubles.
  }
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
  for (const bool vertical : {false, true}) {
    int32_t extras, taps;
    if (in_boxes) {
      const Box box = box_for(step.amount);
      std::vector<uint32_t> weights(taps = box.taps(), box.whole);
      weights.front() = weights.back() = box.partial;
      extras = append(weights.data(), taps);
    } else {
      std::vector<float> weights;
      blur_weights(vertical ? step.kernel.height : step.kernel.width, step.amount, weights);
      extras = append(weights.data(), taps = static_cast<int>(weights.size()));
    }
    const Span wanted = vertical ? step.gives.y : step.gives.x;
    for (int left = repeats; left--;) {  // The last pass along an axis cuts it to what is wanted.
      Size size = image_.size;
      if (!left) (vertical ? size.height : size.width) = wanted.count;
      const bool floats = !in_boxes && (!vertical || step.backend == Backend::kFloats);
      Pass& pass = next(PassKind::kBlur, size, floats);
      set_pair(pass.box, 1, 1);
      pass.box[!vertical] = taps;
      pass.option = in_boxes;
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

// As on the CPU, the box's own values go straight into the batch, over the finished image.
void Schedule::add_final_erase(const Step& step, const View& place, int compiled, size_t round) {
  const auto [x, y] = erased_part(step);
  if (!x.count || !y.count) return;
  const Writer& writer = *writers_[compiled];
  const bool is_final = writer.has_line(step.paint.scale, step.paint.bias);
  const bool is_noisy = step.paint.noise == Noise::kForEachPixel;
  Pass pass{};
  write(pass, place);
  pass.target += int64_t{place.strides[0]} * y.begin + int64_t{place.strides[1]} * x.begin;
  set_pair(pass.target_size, y.count, x.count);
  set_pair(pass.box, y.count, x.count);
  set_pair(pass.source_size, 1, 1);
  pass.sample = samples_;
  pass.line = lines_[compiled];
  pass.conversion = int(Conversion::kNone);
  pass.floats = true;
  pass.extras = is_noisy ? static_cast<int32_t>(words_.size()) : -1;
  erase(step, [&](const Painted& painted, int, int) {
    const Writer::Triple values = is_final ? painted.values : writer.values_of(painted.levels);
    if (is_noisy) append(values.data(), 3);
    std::copy_n(values.begin(), 3, pass.fill);
  });
  scratch_ = std::max<int64_t>(scratch_, 1);  // The kernel reads a pixel, which it paints over.
  place_in_round(round, PassKind::kErase, pass);
}

}  // namespace fastload
