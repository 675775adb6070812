// The work of one batch: rendering it on the CPU, or only reading it for a GPU decoder.
#pragma once

#include <string>

#include "jpeg_header.h"
#include "pool.h"
#include "render.h"

namespace fastload {

enum class Outcome : uint8_t { kDone, kNeedsPillow, kUnfit };

struct Sample {
  std::string path;
  std::shared_ptr<const Program> program;
  uint64_t position = 0;

  Outcome outcome = Outcome::kNeedsPillow;
  Size size;
  std::unique_ptr<uint8_t[]> own_pixels;  // Where there is no batch to write into.
};

// Equal images, one after another. Without `data`, each sample gets memory of its own.
struct Batch {
  uint8_t* data = nullptr;
  size_t image_bytes = 0;
};

class RenderJob : public Job {
 public:
  RenderJob(std::vector<Sample> samples, uint64_t key, int64_t max_pixels, Batch batch);

  // After wait().
  Sample& sample(size_t index) { return samples_.at(index); }
  // Renders a sample from packed RGB that was decoded elsewhere, on the calling thread.
  void render_pixels(size_t index, const uint8_t* rgb, Size size);

 private:
  void run(size_t index) noexcept override;
  void render_jpeg(size_t index, Bytes file, Size size);
  void render(size_t index, const Plan& plan, RowReader& source);

  std::vector<Sample> samples_;
  uint64_t key_;
  int64_t max_pixels_;
  Batch batch_;
};

class ReadJob : public Job {
 public:
  struct File {
    std::string path;
    Scratch memory;
    Bytes contents;  // Empty unless this is an ordinary JPEG.
    Size size;
  };

  ReadJob(const std::vector<std::string>& paths, int64_t max_pixels);
  // After wait().
  const File& file(size_t index) const { return files_.at(index); }

 private:
  void run(size_t index) noexcept override;

  std::vector<File> files_;
  int64_t max_pixels_;
};

}  // namespace fastload
