#include "jpeg/reduced.h"

#include <cmath>

namespace fastload {
namespace {

constexpr BlockOrder kByRows = block_order([](int x, int y) { return 8 * y + x; });

// For each of the N lowest frequencies, its mean over each of N equal parts of a block's side.
template <int N>
struct Basis {
  float means[N][N] = {};

  Basis() {
    for (int k = 0; k < N; ++k) {
      for (int x = 0; x < 8; ++x) {
        const double wave = k ? std::cos((2 * x + 1) * k * M_PI / 16) : std::sqrt(0.5);
        means[k][x * N / 8] += wave / 2 * N / 8;
      }
    }
  }
};

// One component's blocks in one row of the image.
struct Run {
  const int16_t* first;
  int mcus, blocks;  // The blocks are those side by side in each MCU.
  ptrdiff_t to_next_mcu;
  const int16_t* quantisers;
  const BlockOrder* order;
};

template <int W, int H>
void transform(const Run& run, uint8_t* out, ptrdiff_t stride) {
  static const Basis<W> horizontal;
  static const Basis<H> vertical;
  int places[H][W] = {};
  float waves[H][W][W] = {};  // With their quantisers.
  for (int k = 0; k < 64; ++k) {
    const int u = kByRows[k] % 8, v = kByRows[k] / 8;
    if (u >= W || v >= H) continue;
    places[v][u] = (*run.order)[k];
    const uint16_t quantiser = run.quantisers[places[v][u]];
    for (int x = 0; x < W; ++x) waves[v][u][x] = quantiser * horizontal.means[u][x];
  }
  for (int mcu = 0; mcu < run.mcus; ++mcu) {
    for (int b = 0; b < run.blocks; ++b, out += W) {
      const int16_t* block = run.first + mcu * run.to_next_mcu + 64 * b;
      float rows[H][W] = {};
      for (int v = 0; v < H; ++v) {
        for (int u = 0; u < W; ++u) {
          const float value = block[places[v][u]];
          for (int x = 0; x < W; ++x) rows[v][x] += value * waves[v][u][x];
        }
      }
      uint8_t pixels[H][W];
      for (int y = 0; y < H; ++y) {
        for (int x = 0; x < W; ++x) {
          float level = 128.5f;
          for (int v = 0; v < H; ++v) level += vertical.means[v][y] * rows[v][x];
          pixels[y][x] = static_cast<int>(std::min(std::max(level, 0.0f), 255.0f));
        }
      }
      for (int y = 0; y < H; ++y) std::memcpy(out + y * stride, pixels[y], W);
    }
  }
}

void transform(const DecoderKernels& kernels, const Run& run, Size size, uint8_t* out,
               ptrdiff_t stride) {
  switch (size.area()) {
    case 1:
      return transform<1, 1>(run, out, stride);
    case 2:
      return transform<2, 1>(run, out, stride);
    case 4:
      return transform<2, 2>(run, out, stride);
    case 8:
      return transform<4, 2>(run, out, stride);
    case 16:
      return transform<4, 4>(run, out, stride);
    case 32:
      return transform<8, 4>(run, out, stride);
  }
  const BlockRow blocks{run.first, (run.mcus + 1) / 2, run.to_next_mcu, 2 * run.to_next_mcu,
                        run.quantisers};
  if (!kernels.inverse_dct(blocks, out, stride)) throw Undecodable{};
}

}  // namespace

void ReducedReader::start(const Inputs& inputs, Window window, int reduction) {
  in_ = inputs;
  window_ = window;
  side_ = 8 / reduction;
  mcu_ = {side_ * in_.header->sampling.width, side_ * in_.header->sampling.height};
  samples_ = sample_memory_.planes({in_.mcus.x.count * mcu_.width, mcu_.height});
}

void ReducedReader::transform_next_row() {
  const JpegHeader& header = *in_.header;
  const int16_t* blocks = in_.coefficients->next_row();
  ++in_.mcus.y.begin;
  for (int c = 0; c < header.components; ++c) {
    const Size sampling = c ? Size{1, 1} : header.sampling;
    for (int row = 0; row < sampling.height; ++row, blocks += 64 * sampling.width) {
      const Run run{blocks,
                    in_.mcus.x.count,
                    sampling.width,
                    64 * header.blocks(),
                    in_.quantisers[c],
                    &in_.kernels->order};
      transform(*in_.kernels, run, c ? mcu_ : Size{side_, side_}, samples_.row(c, row * side_),
                samples_.stride);
    }
  }
}

Planes ReducedReader::read_planes(int count, Scratch& scratch) {
  const int components = in_.header->components, width = window_.x.count;
  const int left = window_.x.begin - in_.mcus.x.begin * mcu_.width;
  const Planes out = scratch.planes({width, count}, components);
  for (int i = 0; i < count; ++i) {
    const int y = window_.y.begin++;
    while (in_.mcus.y.begin * mcu_.height <= y) transform_next_row();
    const auto row = [&](int c) { return samples_.row(c, y % mcu_.height) + left; };
    if (components == 1) {
      std::memcpy(out.row(0, i), row(0), width);
    } else {
      in_.kernels->to_rgb({row(0), {row(1), row(2)}, {row(1), row(2)}}, {1, 1}, width,
                          {out.row(0, i), out.row(1, i), out.row(2, i)});
    }
  }
  return out;
}

Image ReducedReader::read(int count, Scratch& scratch) {
  const Image image = scratch.image({window_.x.count, count});
  for (int y = 0; y < count; ++y) {
    in_.kernels->interleave(read_planes(1, strip_), image.rows({y, 1}));
  }
  return image;
}

}  // namespace fastload
