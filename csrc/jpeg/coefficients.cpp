#include "jpeg/coefficients.h"

#include <numeric>
#include <utility>

#include "jpeg/streams.h"

namespace fastload {
namespace {

// Enough to keep the lanes busy, and few enough to stay in the second-level cache.
constexpr int kBandBlocks = 3072;

}  // namespace

void CoefficientReader::start(const Inputs& inputs, Window mcus) {
  in_ = inputs;
  decoded_ = nullptr;
  mcus_ = mcus;
  const int64_t bands = (mcus.size().area() * in_.scan->blocks - 1) / kBandBlocks + 1;
  band_rows_ = (mcus.y.count - 1) / bands + 1;
  point_ = in_.points->data();
  rows_.clear();
  next_row_ = 0;
}

// Lays the pieces end to end, so that a row is in one run. Returns where they end.
int CoefficientReader::plan_band() {
  const int mcu_size = 64 * in_.scan->blocks, horizontal = in_.header->mcus().width;
  int end = 64;
  pieces_.clear();
  rows_.clear();
  for (int row = 0; row < band_rows_ && mcus_.y.count; ++row, ++mcus_.y.begin, --mcus_.y.count) {
    const int first = mcus_.y.begin * horizontal + mcus_.x.begin, last = first + mcus_.x.count;
    while (point_[1].mcu <= first) ++point_;
    for (const EntryPoint* point = point_; point->mcu < last; ++point) {
      // In a narrow or a flat image, one segment can reach into several rows.
      if (pieces_.empty() || pieces_.back().point != point) {
        pieces_.push_back({{point->bit, end, end}, point, 0});
      }
      Piece& piece = pieces_.back();
      piece.mcus = std::min(point[1].mcu, last) - point->mcu;
      end = piece.segment.end = piece.segment.begin + piece.mcus * mcu_size;
    }
    rows_.push_back(end - mcus_.x.count * mcu_size);
  }
  return end;
}

// The lanes then end at about the same time. A rough order does as well as an exact one.
void CoefficientReader::sort_longest_first() {
  constexpr int kClasses = 32;
  const auto bits = [](const Piece& piece) {
    const EntryPoint* point = piece.point;
    return float(point[1].bit - point->bit) * piece.mcus / (point[1].mcu - point->mcu);
  };
  float most = 1;
  for (const Piece& piece : pieces_) most = std::max(most, bits(piece));
  const float scale = (kClasses - 1) / most;
  const auto rank = [&](const Piece& piece) { return kClasses - 1 - int(bits(piece) * scale); };
  int starts[kClasses + 1] = {};
  for (const Piece& piece : pieces_) ++starts[rank(piece) + 1];
  std::partial_sum(starts, starts + kClasses, starts);
  queue_.resize(pieces_.size());
  for (Piece& piece : pieces_) queue_[starts[rank(piece)]++] = &piece.segment;
}

// Checks where the piece has ended, and turns its DCs from differences into values.
void CoefficientReader::finish(const Piece& piece) {
  const EntryPoint& next = piece.point[1];
  // Some cameras leave spare bytes after the last MCU, which no decoder reads.
  const bool meets = piece.point->mcu + piece.mcus == next.mcu && &next != &in_.points->back();
  const bool padded = in_.header->restart_interval && !(next.mcu % in_.header->restart_interval);
  if (meets ? !ends_at(piece.segment.bit, next, padded) : piece.segment.bit > next.bit) {
    throw Undecodable{};
  }
  const int luma_blocks = in_.scan->luma_blocks;
  const bool colour = in_.scan->blocks > 1;
  uint16_t luma = piece.point->dc[0], cb = piece.point->dc[1], cr = piece.point->dc[2];
  int16_t* block = coefficients_ + piece.segment.begin;
  for (int mcu = 0; mcu < piece.mcus; ++mcu) {
    for (int b = 0; b < luma_blocks; ++b, block += 64) *block = luma += *block;
    if (!colour) continue;
    block[0] = cb += block[0];
    block[64] = cr += block[64];
    block += 128;
  }
}

const int16_t* CoefficientReader::next_row() {
  if (decoded_) return std::exchange(decoded_, decoded_ + row_size_);
  if (next_row_ == rows_.size()) {
    const size_t bytes = sizeof(int16_t) * (plan_band() + 64 * in_.scan->blocks);
    coefficients_ = static_cast<int16_t*>(std::memset(memory_.reserve(bytes), 0, bytes));
    next_row_ = 0;
    sort_longest_first();
    // Lanes take as long when most of them are empty.
    const int count = queue_.size();
    const auto decode = 4 * count < in_.kernels->lanes ? decode_streams : in_.kernels->decode;
    if (!decode(*in_.scan, in_.symbols, queue_.data(), count, in_.kernels->order, coefficients_)) {
      throw Undecodable{};
    }
    for (const Piece& piece : pieces_) finish(piece);
  }
  return coefficients_ + rows_[next_row_++];
}

}  // namespace fastload
