// Our own decoder for ordinary JPEGs. It decodes only the blocks under a window, and gives
// libjpeg-turbo's exact pixels or declines. docs/contributing/decoder.md explains it.
#pragma once

#include "jpeg/coefficients.h"
#include "jpeg/index.h"
#include "jpeg/progressive.h"
#include "jpeg/reduced.h"

namespace fastload {

// Holds one file at a time, and the working memory that the next one reuses.
class JpegDecoder : public RowReader {
 public:
  // False if the file is not of a kind that this decodes, or is not complete. `file` must last
  // while it is read.
  bool open(Bytes file, const JpegHeader& header);
  // Those that packed_points() gave for the open file. They must last while it is read.
  void use_points(Bytes packed) { stored_ = packed; }
  // Empty if the file needs none, or is not decodable.
  std::vector<uint64_t> packed_points(const DecoderKernels& kernels, JpegIndex* index);
  // May be called again for another window. `index` may be null. False if it declines.
  bool start(const DecoderKernels& kernels, Window window, JpegIndex* index);
  // Likewise for a window of the image at 1 / `reduction` of its size. Null if it declines.
  RowReader* start_reduced(const DecoderKernels& kernels, Window window, int reduction,
                           JpegIndex* index);
  Image read(int count, Scratch& scratch) override;
  void skip(int count, Scratch&) override { window_.y.begin += count; }
  bool has_planes() const override { return true; }
  Planes read_planes(int count, Scratch& scratch) override;
  void trim();

 private:
  bool start_coefficients(JpegIndex* index);
  bool find_entry_points(JpegIndex* index);
  void transform_next_row();
  uint8_t* samples(int component, int row) const;

  Bytes file_, stored_;
  JpegHeader header_;
  const DecoderKernels* kernels_ = nullptr;
  CodedData data_;
  HuffmanTables tables_;
  Speculation speculation_;
  EntryPoints points_;
  bool has_points_ = false;
  CoefficientReader coefficients_;
  ProgressiveReader progressive_;
  alignas(64) int16_t quantisers_[3][64];

  Window window_, mcus_;  // What is left of each.
  // The last two rows of MCUs, since chroma is interpolated across the edge between them.
  Planes samples_;
  Scratch sample_memory_, strip_;
  ReducedReader reduced_;
};

}  // namespace fastload
