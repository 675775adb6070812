#include "render.h"

#include <algorithm>
#include <numeric>

namespace fastload {
namespace {

// The rows of an image that is in memory already.
class ImageReader : public RowReader {
 public:
  explicit ImageReader(const Image& image) : image_(image) {}
  Image read(int count, Scratch&) override {
    next_ += count;
    return image_.rows({next_ - count, count});
  }

 private:
  Image image_;
  int next_ = 0;
};

template <typename From, typename To>
void gather_pixels(const Image& in, const std::vector<int>& columns, const std::vector<int>& rows,
                   const std::array<float, 3>& fill, const Image& out) {
  const To blank[kLanes] = {To(fill[0]), To(fill[1]), To(fill[2]), To(0)};
  for (int y = 0; y < out.size.height; ++y) {
    To* __restrict target = reinterpret_cast<To*>(out.row(y));
    const From* row = rows[y] == kFill ? nullptr : reinterpret_cast<const From*>(in.row(rows[y]));
    for (const int column : columns) {
      if (row && column != kFill) {
        std::copy_n(row + column * kLanes, kLanes, target);
      } else {
        std::copy_n(blank, kLanes, target);
      }
      target += kLanes;
    }
  }
}

void count_from(int origin, std::vector<int>& sources) {
  for (int& source : sources) source -= source == kFill ? 0 : origin;
}

}  // namespace

// Each step reads what the one before it wrote, so two buffers take turns.
Scratch& Renderer::spare() { return images_[turn_ ^= 1]; }

Image Renderer::gather(const Image& in, const Border& border) {
  const Size size{static_cast<int>(columns_.size()), static_cast<int>(rows_.size())};
  const Image out = spare().image(size, in.floats || border.floats);
  const auto run = in.floats    ? gather_pixels<float, float>
                   : out.floats ? gather_pixels<uint8_t, float>
                                : gather_pixels<uint8_t, uint8_t>;
  run(in, columns_, rows_, border.fill, out);
  return out;
}

Image Renderer::mirrored(const Image& in) {
  columns_.resize(in.size.width);
  rows_.resize(in.size.height);
  std::iota(columns_.rbegin(), columns_.rend(), 0);
  std::iota(rows_.begin(), rows_.end(), 0);
  return gather(in, {});
}

// A border, or a nearest-neighbour resize.
Image Renderer::rearrange(const Step& step, const Image& in) {
  if (step.kind == StepKind::kPad) {
    border_sources(step.in.width, step.left, step.border.mode, step.gives.x, columns_);
    border_sources(step.in.height, step.top, step.border.mode, step.gives.y, rows_);
  } else {
    nearest_sources(step.across, step.resampler.filter, step.gives.x, columns_);
    nearest_sources(step.down, step.resampler.filter, step.gives.y, rows_);
  }
  count_from(step.needs.x.begin, columns_);
  count_from(step.needs.y.begin, rows_);
  return gather(in, step.border);
}

void Renderer::render(const Program& program, const Plan& plan, RowReader& source,
                      MemoryHints hints, uint8_t* out) {
  Image image;
  const auto load = [&] {
    if (!image.data) image = source.read(plan.window.y.count, spare());
  };
  bool mirror = false;  // A horizontal flip waits, because the writer does it for free.
  for (const Step& step : plan.steps) {
    if (step.passes_through()) continue;
    const bool filters = step.kind == StepKind::kResize && !step.resampler.nearest();
    if (step.kind == StepKind::kFlip && step.flip_x) {
      mirror = !mirror;
      continue;
    }
    if (filters && !image.data && !mirror) {
      image = resizer_.resize(program.kernels, step, source, spare());
      continue;
    }
    load();
    if (step.kind == StepKind::kFlip) {
      image.data = image.row(image.size.height - 1);
      image.stride = -image.stride;
      continue;
    }
    if (mirror) image = mirrored(image);
    mirror = false;
    ImageReader rows(image);
    image =
        filters ? resizer_.resize(program.kernels, step, rows, spare()) : rearrange(step, image);
  }
  if (!image.data) image = source.packed().value_or(image);
  load();
  program.writer.write(image, mirror, hints, spare(), out);
  resizer_.trim();
  for (Scratch& scratch : images_) scratch.trim();
}

}  // namespace fastload
