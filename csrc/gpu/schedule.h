// Turns the plans of a batch into the table that steers the GPU's kernels (_engines/gpu/).
#pragma once

#include <vector>

#include "gpu/pixels.h"
#include "plan/plan.h"
#include "render/writer.h"

namespace fastload {

enum class PassKind {
  kGather,
  kResize,
  kWarp,
  kSurvey,
  kAdjust,
  kBlur,
  kErase,
  kPillowWarp,
  kCount
};

// How a pass turns levels into the values of a batch of floats. kTable is for whole levels, and
// takes the line for others.
enum class Conversion { kLine, kTable, kNone };

// One kernel's work on one image. Pairs are (y, x), and strides are (y, x, channel).
// Crops, flips and transposes have no pass: they are in the offsets and the strides.
struct Pass {
  int64_t source, target;  // In elements. A sample's first source is among the decoded pixels.
  int32_t source_strides[3], source_size[2], target_strides[3], target_size[2];
  int32_t sample;
  // In a pass that writes into the batch, where its scales, biases and table are. Otherwise -1.
  int32_t line, conversion;
  int32_t floats;  // Otherwise the levels are truncated.
  // Of the target, in the source. The warps: in their whole output. kErase: of the box, in the
  // target. kResize: where the taps of the second and of the first axis are.
  int32_t origin[2];
  int32_t box[2];   // kErase: its size. kBlur, kResize: the weights along each axis.
  int32_t mode;     // The warps: Filter. kSurvey, kAdjust: Adjustment.
  int32_t backend;  // kResize: Arithmetic. Otherwise Backend.
  int32_t border;   // BorderMode.
  // kGather: each pixel has a row and a column of its own. kResize: goes down first. kWarp:
  // Sampling::masks. kPillowWarp: counts in fixed point. kBlur: the weights are in fixed point.
  int32_t option;
  // Where more words are, or -1. kGather: the input of each row, then of each column.
  // kPillowWarp: its matrix, in doubles or in fixed point. kSurvey, kAdjust: the survey. kBlur:
  // weights. kErase: the levels of its noise, pixel by pixel.
  // A look-up has its three channels and then its table here, and a shift of HSV uses `fill`.
  int32_t extras;
  float matrix[9], amount, fill[3], zero[3];
};

// Neighbouring passes of one kind, which need no result of one another.
struct Launch {
  PassKind kind;
  bool reads_scratch;
  int64_t first;  // In words.
  int count;
  int64_t area;  // Of the largest target.
};

class Schedule {
 public:
  // There is a writer for each compiled transform. All write bytes as they are, or all floats.
  Schedule(Size size, int channels, bool channels_last, std::vector<const Writer*> writers);

  // The image takes the next place in the batch.
  void add(const Plan& plan, const Pixels& pixels, int compiled);
  // The table is complete once this has been called.
  std::vector<Launch> finish();

  std::vector<int32_t>& words() { return words_; }
  int64_t scratch_elements() const { return scratch_; }

 private:
  struct View {
    int64_t offset;
    int strides[3];
    Size size;
    void reorient(const Step& step);
  };

  Pass& next(PassKind kind, Size size, bool floats);
  void write(Pass& pass, const View& view);
  template <typename Word>
  int32_t append(const Word* words, size_t count);
  void add_step(const Step& step);
  void add_gather(const Step& step);
  void add_resize(const Step& step);
  int32_t append_taps(const Step& step, bool is_vertical, int32_t& count);
  void add_warp(const Step& step);
  void add_pillow_warp(const Step& step);
  void add_adjust(const Step& step);
  void add_blur(const Step& step);
  void add_erase(const Step& step);
  void add_final_erase(const Step& step, const View& place, int compiled, size_t round);
  void place_in_round(size_t round, PassKind kind, const Pass& pass);

  const Size size_;
  const int channels_;
  const bool channels_last_;
  const std::vector<const Writer*> writers_;
  std::vector<int32_t> lines_;  // Where each writer's line and table are.
  std::vector<int32_t> words_;
  std::vector<std::array<std::vector<Pass>, size_t(PassKind::kCount)>> rounds_;
  int64_t scratch_ = 0;
  int32_t samples_ = 0;

  // Of the sample that is being added.
  std::vector<std::pair<PassKind, Pass>> passes_;
  View image_{};
  bool floats_ = false;
  Taps taps_;
  FixedTaps fixed_taps_;
};

}  // namespace fastload
