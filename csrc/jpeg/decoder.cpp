#include "jpeg/decoder.h"

namespace fastload {
namespace {

constexpr int kRingRows = 32, kMargin = 64;

// The MCUs under a run of pixels, and under the chroma that its ends are interpolated from.
Span mcus_under(Span pixels, int sampling, int count) {
  const int reach = sampling - 1, side = 8 * sampling;
  const int first = std::max(pixels.begin - reach, 0) / side;
  return {first, std::min((pixels.end() - 1 + reach) / side + 1, count) - first};
}

// Whether restart intervals are so short, or the whole file is, that splitting them gains nothing.
bool has_short_intervals(const JpegHeader& header, const CodedData& data) {
  const int64_t intervals = data.intervals().size() - 1;
  const int64_t blocks = int64_t{interval_mcus(header)} * header.blocks();
  const int64_t bytes = intervals == 1 ? 4096 : 768 * intervals;
  return blocks <= 32 || (blocks <= 4096 && data.scan().bytes <= bytes);
}

// Enough to keep the decoder within its memory. It finds a wrong point where a segment ends.
bool are_in_order(const EntryPoints& points, int mcus, int64_t bits) {
  if (points.empty() || points[0].mcu || points.back().mcu != mcus) return false;
  for (size_t i = 1; i < points.size(); ++i) {
    if (points[i].mcu <= points[i - 1].mcu || points[i].bit < points[i - 1].bit) return false;
  }
  return points.back().bit <= bits;
}

}  // namespace

bool JpegDecoder::open(Bytes file, const JpegHeader& header) {
  // libjpeg does not interpolate chroma that is only two samples wide.
  if (header.sampling.width == 2 && header.size.width <= 4) return false;
  header_ = header;
  if (header.progressive) return progressive_.open(file, header_);
  if (!header.plain || !data_.read(header)) return false;
  file_ = {file.data, static_cast<size_t>(data_.end_in_file() - file.data)};
  has_points_ = false;
  stored_ = {};
  return true;
}

bool JpegDecoder::find_entry_points(JpegIndex* index) {
  if (!find_restarts(header_, data_, points_)) return false;
  if (has_short_intervals(header_, data_)) return true;
  if (stored_.size) {
    unpack_points(stored_, points_);
    return are_in_order(points_, header_.mcus().area(), 8 * int64_t{data_.scan().bytes});
  }
  const ContentsKey file = index ? ContentsKey::of(file_) : ContentsKey{};
  if (index && index->find(file, points_)) {
    return !points_.empty() && points_.back().mcu == header_.mcus().area();
  }
  if (!speculation_.add_points(*kernels_, data_.scan(), tables_.skips(), points_)) points_.clear();
  if (index) index->add(file, points_);
  return !points_.empty();
}

std::vector<uint64_t> JpegDecoder::packed_points(const DecoderKernels& kernels, JpegIndex* index) {
  kernels_ = &kernels;
  std::vector<uint64_t> words;
  const bool has_points =
      !header_.progressive && tables_.build(header_) && find_entry_points(index);
  if (!has_points || has_short_intervals(header_, data_) || !pack_points(points_, words)) return {};
  return words;
}

bool JpegDecoder::start_coefficients(JpegIndex* index) {
  if (header_.progressive) {
    const int16_t* decoded = progressive_.decode(header_, mcus_, kernels_->order);
    coefficients_.start(decoded, size_t{64} * header_.blocks() * mcus_.x.count);
    return decoded;
  }
  has_points_ = tables_.build(header_) && (has_points_ || find_entry_points(index));
  if (has_points_) {
    coefficients_.start({kernels_, &header_, &data_.scan(), tables_.symbols(), &points_}, mcus_);
  }
  return has_points_;
}

bool JpegDecoder::start(const DecoderKernels& kernels, Window window, JpegIndex* index) {
  const JpegHeader& header = header_;
  kernels_ = &kernels;
  window_ = window;
  mcus_ = {mcus_under(window.x, header.sampling.width, header.mcus().width),
           mcus_under(window.y, header.sampling.height, header.mcus().height)};
  if (!start_coefficients(index)) return false;
  for (int c = 0; c < header.components; ++c) {
    const auto [values, size] = header.quantisers[c];
    for (int k = 0; k < 64; ++k) {
      quantisers_[c][kernels.order[k]] =
          size == 64 ? values[k] : values[2 * k] << 8 | values[2 * k + 1];
    }
  }
  samples_ =
      sample_memory_.planes({kMargin + mcus_.x.count * 8 * header.sampling.width, kRingRows});
  return true;
}

RowReader* JpegDecoder::start_reduced(const DecoderKernels& kernels, Window window, int reduction,
                                      JpegIndex* index) {
  const auto whole = [&](Span part, int side) {
    return Span{part.begin * reduction,
                std::min(part.end() * reduction, side) - part.begin * reduction};
  };
  const Size size = header_.size;
  if (!start(kernels, {whole(window.x, size.width), whole(window.y, size.height)}, index)) {
    return nullptr;
  }
  reduced_.start({&kernels, &header_, quantisers_, &coefficients_, mcus_}, window, reduction);
  return &reduced_;
}

uint8_t* JpegDecoder::samples(int component, int row) const {
  // Two rows of MCUs, and no more, so that they stay in the first-level cache.
  const int rows = component ? 16 : 16 * header_.sampling.height;
  return samples_.row(component, row & (rows - 1)) + kMargin;
}

void JpegDecoder::transform_next_row() {
  const JpegHeader& header = header_;
  const int16_t* blocks = coefficients_.next_row();
  const int mcu_size = 64 * header.blocks(), count = mcus_.x.count, y = mcus_.y.begin++;
  for (int c = 0; c < header.components; ++c) {
    const Size sampling = c ? Size{1, 1} : header.sampling;
    for (int row = 0; row < sampling.height; ++row, blocks += 64 * sampling.width) {
      const BlockRow line =
          sampling.width == 2
              ? BlockRow{blocks, count, 64, mcu_size, quantisers_[c]}
              : BlockRow{blocks, (count + 1) / 2, mcu_size, 2 * mcu_size, quantisers_[c]};
      uint8_t* out = samples(c, 8 * (y * sampling.height + row));
      if (!kernels_->inverse_dct(line, out, samples_.stride)) throw Undecodable{};
    }
    if (!c || header.sampling.width == 1) continue;
    // At the image's sides, chroma's neighbour is itself.
    const int end = std::min((header.size.width + 1) / 2 - 8 * mcus_.x.begin, 8 * count);
    for (int row = 8 * y; row < 8 * y + 8; ++row) {
      uint8_t* chroma = samples(c, row);
      chroma[-1] = chroma[0];
      chroma[end] = chroma[end - 1];
    }
  }
}

Planes JpegDecoder::read_planes(int count, Scratch& scratch) {
  const JpegHeader& header = header_;
  const int horizontal = header.sampling.width - 1,
            vertical = header.sampling.height - 1;  // As shifts.
  const int odd = window_.x.begin & horizontal, width = odd + window_.x.count;
  const int left = window_.x.begin - odd - (8 * mcus_.x.begin << horizontal);
  const Planes out = scratch.planes({width, count}, header.components);
  for (int i = 0; i < count; ++i) {
    const int y = window_.y.begin++, near = y >> vertical;
    const int far =
        vertical ? std::clamp(near + (y % 2 ? 1 : -1), 0, (header.size.height - 1) / 2) : y;
    while (8 * mcus_.y.begin <= std::max(near, far)) transform_next_row();
    const uint8_t* luma = samples(0, y) + left;
    if (header.components == 1) {
      std::memcpy(out.row(0, i), luma, width);
      continue;
    }
    const auto chroma = [&](int c, int row) { return samples(c, row) + (left >> horizontal); };
    kernels_->to_rgb({luma, {chroma(1, near), chroma(2, near)}, {chroma(1, far), chroma(2, far)}},
                     header.sampling, width, {out.row(0, i), out.row(1, i), out.row(2, i)});
  }
  return out.part({{odd, window_.x.count}, {0, count}});
}

Image JpegDecoder::read(int count, Scratch& scratch) {
  constexpr int kStripRows = 8;
  const Image image = scratch.image({window_.x.count, count});
  for (int y = 0; y < count; y += kStripRows) {
    const int rows = std::min(kStripRows, count - y);
    kernels_->interleave(read_planes(rows, strip_), image.rows({y, rows}));
  }
  return image;
}

void JpegDecoder::trim() {
  data_.trim();
  coefficients_.trim();
  progressive_.trim();
}

}  // namespace fastload
