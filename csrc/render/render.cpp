#include "render/render.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "plan/erase.h"
#include "render/adjust.h"

namespace fastload {
namespace {

// This many stay in the first-level cache, and fill whole cache lines of floats at any width.
constexpr int kPlaneRows = 16;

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

// The longest run of columns that are neighbours in the source too.
Span longest_run(const std::vector<int>& columns) {
  Span longest, run;
  for (int x = 0; x < static_cast<int>(columns.size()); ++x) {
    const bool goes_on = x && columns[x - 1] != kFill && columns[x] == columns[x - 1] + 1;
    run = goes_on ? Span{run.begin, run.count + 1} : Span{x, 1};
    if (run.count > longest.count) longest = run;
  }
  return longest;
}

template <typename From, typename To>
void gather_pixels(const Image& in, const std::vector<int>& columns, const std::vector<int>& rows,
                   const std::array<float, 3>& fill, const Image& out) {
  const To blank[kLanes] = {To(fill[0]), To(fill[1]), To(fill[2]), To(0)};
  const Span run = longest_run(columns);
  for (int y = 0; y < out.size.height; ++y) {
    To* __restrict target = reinterpret_cast<To*>(out.row(y));
    const From* row = rows[y] == kFill ? nullptr : reinterpret_cast<const From*>(in.row(rows[y]));
    for (int x = 0; x < out.size.width; ++x) {
      if (!row || columns[x] == kFill) {
        std::copy_n(blank, kLanes, target + x * kLanes);
      } else if (x == run.begin) {
        std::copy_n(row + columns[x] * kLanes, run.count * kLanes, target + x * kLanes);
        x = run.end() - 1;
      } else {
        std::copy_n(row + columns[x] * kLanes, kLanes, target + x * kLanes);
      }
    }
  }
}

void count_from(int origin, std::vector<int>& sources) {
  for (int& source : sources) source -= source == kFill ? 0 : origin;
}

// Calls `work` with a value of the size of the image's pixels.
template <typename Work>
void for_pixel_type(const Image& image, Work work) {
  image.floats ? work(std::array<float, kLanes>{}) : work(uint32_t{});
}

Image transposed(const Image& in, Scratch& scratch) {
  constexpr int kBand = 8;  // So few rows stay in the cache, even if they compete for its sets.
  const Image out = scratch.image({in.size.height, in.size.width}, in.floats);
  for_pixel_type(in, [in, out](auto pixel) {
    for (int first = 0; first < out.size.width; first += kBand) {
      const int last = std::min(first + kBand, out.size.width);
      for (int y = 0; y < out.size.height; ++y) {
        for (int x = first; x < last; ++x) {
          std::memcpy(out.row(y) + x * sizeof pixel, in.row(x) + y * sizeof pixel, sizeof pixel);
        }
      }
    }
  });
  return out;
}

// With no gap between the rows, as the writer takes them.
Planes end_to_end(const Planes& in, bool mirror, Scratch& scratch) {
  Planes out = scratch.planes(in.size, in.count());
  const int width = in.size.width;
  out.stride = width;
  for (int c = 0; c < in.count(); ++c) {
    for (int y = 0; y < in.size.height; ++y) {
      const uint8_t* from = in.row(c, y);
      uint8_t* to = out.row(c, y);
      int x = 0;
      for (uint64_t levels; mirror && x + 8 <= width; x += 8) {
        std::memcpy(&levels, from + width - 8 - x, 8);
        levels = __builtin_bswap64(levels);
        std::memcpy(to + x, &levels, 8);
      }
      mirror ? std::reverse_copy(from, from + width - x, to + x) : std::copy_n(from, width, to);
    }
  }
  return out;
}

// What a step gives, out of a result that covers all that it needs.
Image given(const Step& step, const Image& result) {
  const auto [x, y] = step.gives;
  return result.part(
      {{x.begin - step.needs.x.begin, x.count}, {y.begin - step.needs.y.begin, y.count}});
}

bool filters(const Step& step) {
  return step.kind == StepKind::kResize && !step.resampler.nearest();
}

bool mirrors(const Step& step) { return step.kind == StepKind::kFlip && step.flip_x; }

bool computes_floats(const Step& step) { return step.computes_floats(); }

bool erases_with_floats(const Step& step) { return step.erases_with_floats(); }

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
  const Image out = spare().image(in.size, in.floats);
  for_pixel_type(in, [&](auto pixel) {
    using Pixel = decltype(pixel);
    for (int y = 0; y < in.size.height; ++y) {
      const auto* row = reinterpret_cast<const Pixel*>(in.row(y));
      std::reverse_copy(row, row + in.size.width, reinterpret_cast<Pixel*>(out.row(y)));
    }
  });
  return out;
}

Image Renderer::padded(const Step& step, const Image& in) {
  border_sources(step.in.width, step.left, step.border.mode, step.gives.x, columns_);
  border_sources(step.in.height, step.top, step.border.mode, step.gives.y, rows_);
  count_from(step.needs.x.begin, columns_);
  count_from(step.needs.y.begin, rows_);
  return gather(in, step.border);
}

// A nearest-neighbour resize, which reads only the rows that it copies from.
Image Renderer::pick(const Step& step, RowReader& source) {
  nearest_sources(step.horizontal, step.resampler.filter, step.gives.x, columns_);
  nearest_sources(step.vertical, step.resampler.filter, step.gives.y, rows_);
  count_from(step.needs.x.begin, columns_);
  count_from(step.needs.y.begin, rows_);
  Image row, out;
  for (int y = 0, next = 0; y < step.gives.y.count; next = rows_[y++] + 1) {
    if (rows_[y] > next) source.skip(rows_[y] - next, row_);
    if (rows_[y] >= next) row = source.read(1, row_);
    if (!y) out = spare().image(step.gives.size(), row.floats);
    for_pixel_type(row, [&](auto pixel) {
      using Pixel = decltype(pixel);
      auto* to = reinterpret_cast<Pixel*>(out.row(y));
      for (const int column : columns_) *to++ = reinterpret_cast<const Pixel*>(row.data)[column];
    });
  }
  return out;
}

Image Renderer::erased(const Step& step, const Image& in) {
  Image image = in;
  if (step.paint.floats && !in.floats) {
    columns_.resize(in.size.width);
    rows_.resize(in.size.height);
    std::iota(columns_.begin(), columns_.end(), 0);
    std::iota(rows_.begin(), rows_.end(), 0);
    image = gather(in, {BorderMode::kConstant, {}, true});
  }
  erase(step, [&](const Painted& painted, int x, int y) {
    if (image.floats) {
      std::copy_n(painted.levels.begin(), 3, image.float_row(y) + x * kLanes);
    } else {
      std::copy_n(painted.levels.begin(), 3, image.row(y) + x * kLanes);
    }
  });
  return image;
}

// Any step but a flip.
Image Renderer::apply(const Kernels& kernels, const Step& step, const Image& in) {
  switch (step.kind) {
    case StepKind::kTranspose:
      return transposed(in, spare());
    case StepKind::kWarp: {
      const Image out = spare().image(step.gives.size(), step.sampling.backend == Backend::kFloats);
      if (step.sampling.backend == Backend::kPillow) {
        pillow_warper_.warp(kernels, step, in, out);
      } else {
        kernels.pixels->warp(in, step, out);
      }
      return out;
    }
    case StepKind::kAdjust:
      return given(step, adjust(*kernels.pixels, step, in, spare()));
    case StepKind::kBlur:
      return given(step, blurrer_.blur(*kernels.pixels, step, in, spare()));
    case StepKind::kErase:
      return erased(step, in);
    default:
      break;
  }
  if (step.kind == StepKind::kPad) return padded(step, in);
  ImageReader rows(in);
  return resize(kernels, step, rows);
}

Image Renderer::resize(const Kernels& kernels, const Step& step, RowReader& source) {
  if (step.resampler.nearest()) return pick(step, source);
  if (!resizer_.start_planes(kernels, step, false, source)) {
    return resizer_.resize(kernels, step, source, spare());
  }
  const Image image = spare().image(step.gives.size());
  for (int y = 0; y < image.size.height; y += kPlaneRows) {
    const Span rows{y, std::min(kPlaneRows, image.size.height - y)};
    kernels.decoder->interleave(resizer_.finish_planes(kernels, rows), image.rows(rows));
  }
  return image;
}

// The usual plan is at most a resize and a flip, and its planes never have to become pixels.
// Returns false, having read nothing, for any other.
bool Renderer::write_from_planes(const Program& program, const Plan& plan, size_t end,
                                 RowReader& source, MemoryHints hints, uint8_t* out) {
  const Step* resize = nullptr;
  bool mirror = false;
  for (size_t i = 0; i < end; ++i) {
    const Step& step = plan.steps[i];
    if (step.passes_through()) continue;
    if (!mirrors(step) && (resize || mirror || !filters(step))) return false;
    mirror ^= mirrors(step);
    if (!mirrors(step)) resize = &step;
  }
  if (!program.writer.takes_planes() || !source.has_planes()) return false;
  if (resize && !resizer_.start_planes(program.kernels, *resize, mirror, source)) return false;
  for (int y = 0; y < plan.size.height; y += kPlaneRows) {
    const Span rows{y, std::min(kPlaneRows, plan.size.height - y)};
    const Planes planes =
        resize ? resizer_.finish_planes(program.kernels, rows)
               : end_to_end(source.read_planes(rows.count, images_[0]), mirror, images_[1]);
    program.writer.write(planes, y, plan.size, hints, out);
  }
  program.writer.finish(hints);
  return true;
}

void Renderer::write_from_pixels(const Program& program, const Plan& plan, size_t end,
                                 RowReader& source, MemoryHints hints, uint8_t* out) {
  Image image;
  const auto load = [&] {
    if (!image.data) image = source.read(plan.window.y.count, spare());
  };
  bool mirror = false;  // A horizontal flip waits, because the writer does it for free.
  for (size_t i = 0; i < end; ++i) {
    const Step& step = plan.steps[i];
    if (step.passes_through()) continue;
    if (mirrors(step)) {
      mirror = !mirror;
      continue;
    }
    if (filters(step) && step.resampler.arithmetic == Arithmetic::kOpenCv) {
      ImageReader rows(image);
      image = opencv_resizer_.resize(*program.kernels.pixels, step, std::exchange(mirror, false),
                                     image.data ? rows : source, spare());
      continue;
    }
    if (step.kind == StepKind::kResize && !image.data && !mirror) {
      image = resize(program.kernels, step, source);
      continue;
    }
    load();
    if (step.kind == StepKind::kFlip) {
      image.data = image.row(image.size.height - 1);
      image.stride = -image.stride;
      continue;
    }
    // An adjustment is symmetrical, but a part of its result is not.
    if (mirror && (step.kind != StepKind::kAdjust || step.gives.x.count != step.needs.x.count)) {
      image = mirrored(image);
      mirror = false;
    }
    image = apply(program.kernels, step, image);
  }
  if (!image.data) image = source.packed().value_or(image);
  load();
  const bool is_filled =
      image.floats && std::none_of(plan.steps.begin(), plan.steps.end(), computes_floats);
  program.writer.write(image, mirror, is_filled, hints, spare(), out);
}

void Renderer::render(const Program& program, const Plan& plan, RowReader& source,
                      MemoryHints hints, uint8_t* out) {
  // Erasing at the very end is done in the result, so that the image need not become floats.
  const size_t end =
      std::find_if_not(plan.steps.rbegin(), plan.steps.rend(), erases_with_floats).base() -
      plan.steps.begin();
  if (!write_from_planes(program, plan, end, source, hints, out)) {
    write_from_pixels(program, plan, end, source, hints, out);
  }
  for (size_t i = end; i < plan.steps.size(); ++i) {
    const Writer& writer = program.writer;
    const bool is_final = writer.has_line(plan.steps[i].paint.scale, plan.steps[i].paint.bias);
    erase(plan.steps[i], [&](const Painted& painted, int x, int y) {
      writer.put(is_final ? painted.values : writer.values_of(painted.levels), x, y, plan.size,
                 out);
    });
  }
  resizer_.trim();
  pillow_warper_.trim();
  blurrer_.trim();
  for (Scratch& scratch : images_) scratch.trim();
}

}  // namespace fastload
