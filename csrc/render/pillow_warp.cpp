// Pillow has three ways to find the nearest pixel of an affine warp, which round differently. Any
// other warp computes each position afresh, in doubles.
#include "render/pillow_warp.h"

#include <algorithm>

namespace fastload {
namespace {

uint32_t* pixels_of(const Image& image, int y) { return reinterpret_cast<uint32_t*>(image.row(y)); }

uint32_t fill_of(const Sampling& sampling) {
  const auto [red, green, blue] = sampling.fill;
  return int(red) | int(green) << 8 | int(blue) << 16;
}

int pixel_at(double position, int length) {
  return position >= 0 && position < length ? static_cast<int>(position) : kFill;
}

}  // namespace

NearestWarp nearest_warp_of(const Step& step) {
  if (step.projects || step.sampling.filter >= Filter::kBilinear) return NearestWarp::kNone;
  if (step.matrix[1] == 0 && step.matrix[3] == 0) return NearestWarp::kAlongAxes;
  return in_fixed_point(step.matrix, step.out) ? NearestWarp::kFixedPoint : NearestWarp::kStepped;
}

// The position is a running sum from the first output on, with the rounding errors of one.
void stepped_sources(double start, double step, int length, Span wanted,
                     std::vector<int>& sources) {
  sources.resize(wanted.count);
  double position = start + step * 0.5;
  for (int i = 0; i < wanted.end(); ++i, position += step) {
    if (i >= wanted.begin) sources[i - wanted.begin] = pixel_at(position, length);
  }
}

// Both coordinates are running sums.
void stepped_pixels(const Step& step, std::vector<int>& rows, std::vector<int>& columns) {
  const Homography& m = step.matrix;
  rows.clear();
  columns.clear();
  Point start{m[2] + m[1] * 0.5 + m[0] * 0.5, m[5] + m[4] * 0.5 + m[3] * 0.5};
  for (int y = 0; y < step.gives.y.end(); ++y, start = {start[0] + m[1], start[1] + m[4]}) {
    if (y < step.gives.y.begin) continue;
    Point at = start;
    for (int x = 0; x < step.gives.x.end(); ++x, at = {at[0] + m[0], at[1] + m[3]}) {
      if (x < step.gives.x.begin) continue;
      rows.push_back(pixel_at(at[1], step.in.height));
      columns.push_back(pixel_at(at[0], step.in.width));
    }
  }
}

void PillowWarper::warp(const Kernels& kernels, const Step& step, const Image& in,
                        const Image& out) {
  const uint32_t fill = fill_of(step.sampling);
  switch (nearest_warp_of(step)) {
    case NearestWarp::kNone:
      return kernels.sample_warp(frame(in, fill), step, out);
    case NearestWarp::kAlongAxes:
      return scale_nearest(step, in, out);
    case NearestWarp::kFixedPoint:
      return kernels.pixels->warp_in_fixed_point(in, *in_fixed_point(step.matrix, step.out), fill,
                                                 step.gives, out);
    case NearestWarp::kStepped:
      stepped_pixels(step, rows_, columns_);
      for (size_t i = 0; i < rows_.size(); ++i) {
        const bool is_outside = rows_[i] == kFill || columns_[i] == kFill;
        pixels_of(out, i / out.size.width)[i % out.size.width] =
            is_outside ? fill : pixels_of(in, rows_[i])[columns_[i]];
      }
  }
}

void PillowWarper::scale_nearest(const Step& step, const Image& in, const Image& out) {
  const Homography& m = step.matrix;
  stepped_sources(m[2], m[0], in.size.width, step.gives.x, columns_);
  stepped_sources(m[5], m[4], in.size.height, step.gives.y, rows_);
  // The positions only rise or only fall, so those inside the image are one run.
  const auto is_inside = [](int source) { return source != kFill; };
  const int begin = std::find_if(columns_.begin(), columns_.end(), is_inside) - columns_.begin();
  const int end = begin + std::count_if(columns_.begin(), columns_.end(), is_inside);
  const int* columns = columns_.data();
  for (int y = 0; y < out.size.height; ++y) {
    uint32_t* target = pixels_of(out, y);
    std::fill_n(target, out.size.width, fill_of(step.sampling));
    if (rows_[y] == kFill) continue;
    const uint32_t* source = pixels_of(in, rows_[y]);
    for (int x = begin; x < end; ++x) target[x] = source[columns[x]];
  }
}

FramedImage PillowWarper::frame(const Image& in, uint32_t fill) {
  constexpr int kMargin = FramedImage::kMargin;
  const auto [width, height] = in.size;
  const Image all = framed_.image({width + 2 * kMargin + 1, height + 2 * kMargin});
  for (int y = 0; y < all.size.height; ++y) {
    const uint32_t* source = pixels_of(in, std::clamp(y - kMargin, 0, height - 1));
    uint32_t* target = std::fill_n(pixels_of(all, y), kMargin, source[0]);
    target = std::copy_n(source, width, target);
    *std::fill_n(target, kMargin, source[width - 1]) = fill;
  }
  return {all.part({{kMargin, width}, {kMargin, height}})};
}

}  // namespace fastload
