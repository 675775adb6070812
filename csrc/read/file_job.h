// Reads a batch's files into memory, so that their sizes are known before anything is drawn.
#pragma once

#include <string>

#include "jobs/pool.h"
#include "source/record.h"

namespace fastload {

// Memory that the files of one batch after another reuse. Fresh pages cost more than the reading.
class FileBuffers {
 public:
  // A larger file is left where it is. A few batches of them would take gigabytes, and opening one
  // a second time costs little beside reading it.
  static constexpr size_t kLargest = size_t{1} << 20;

  using Buffer = std::unique_ptr<uint8_t[]>;
  Buffer take(size_t size);
  void give_back(Buffer buffer, size_t size);

 private:
  static constexpr int kFewestBits = 12, kClasses = 9;  // Powers of two, up to kLargest.
  static int class_of(size_t size);

  std::mutex mutex_;
  std::vector<Buffer> idle_[kClasses];
};

class FileJob : public Job {
 public:
  struct File {
    Record record;
    std::string path;  // Where the record's kind is kFile.
    FileBuffers::Buffer contents{};
    size_t size = 0;
    float seconds = 0;
  };

  FileJob(std::vector<File> files, std::shared_ptr<FileBuffers> buffers)
      : Job(files.size()), files_(std::move(files)), buffers_(std::move(buffers)) {}
  ~FileJob() override;

  // These two are for after wait(). A plain JPEG or PNG has its size, and points to contents that
  // last as long as the job, if it is not too large. Any other file has the size 0.
  std::vector<Record> records() const;
  double seconds() const;

 private:
  void run(size_t index) noexcept override;
  void read(File& file);

  std::vector<File> files_;
  std::shared_ptr<FileBuffers> buffers_;
};

}  // namespace fastload
