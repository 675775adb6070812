// Reads a batch's files into memory, so that their sizes are known before anything is drawn.
#pragma once

#include <string>

#include "jobs/pool.h"
#include "read/notifications.h"
#include "read/readers.h"
#include "source/fingerprint.h"
#include "source/record.h"

namespace fastload {

// Memory that the files of one batch after another reuse. Fresh pages cost more than the reading.
class FileBuffers {
 public:
  using Buffer = std::unique_ptr<uint8_t[]>;

  // Null if the files that are held already leave no room. Such a file is left where it is.
  Buffer take(size_t size);
  void give_back(Buffer buffer, size_t size);
  void set_budget(size_t bytes) { budget_ = bytes; }
  size_t mean_size() const { return total_ / std::max<size_t>(count_, 1); }

 private:
  static constexpr int kFewestBits = 12, kClasses = 15;  // Powers of two, up to 64 MB.
  static int class_of(size_t size);

  std::mutex mutex_;
  std::vector<Buffer> idle_[kClasses];
  size_t lent_ = 0, idle_bytes_ = 0;
  std::atomic<size_t> budget_{0}, total_{0}, count_{0};
};

// The files that a cache has records of, which need not be read.
struct Held {
  const KeyTable* fingerprints = nullptr;
  // For each kind of sample, a row with each hint's record or -1. Key i is of hint i % `hints`.
  const int32_t* records = nullptr;
  size_t hints = 0;
  std::shared_ptr<Notifications> notifications;
};

class FileJob : public Job {
 public:
  struct File {
    Record record;
    std::string path;  // Where the record's kind is kFile.
    int part = 0;
    int64_t key = -1;  // By which the cache has it.
    uint8_t is_watched = false;
    FileBuffers::Buffer contents{};
    size_t size = 0;
    float seconds = 0;
    Fingerprint fingerprint{};
  };

  // Without `buffers` it reads only the headers. `readers` learn how long each file took.
  FileJob(std::vector<File> files, std::shared_ptr<FileBuffers> buffers,
          std::weak_ptr<Readers> readers, Held held = {})
      : Job(files.size()),
        files_(std::move(files)),
        buffers_(std::move(buffers)),
        readers_(std::move(readers)),
        held_(std::move(held)) {}
  ~FileJob() override;

  // These are for after wait(). A record points to contents that last as long as the job, if there
  // was room for them. It has a size if the file is a plain JPEG or a PNG.
  std::vector<Record> records() const;
  const std::vector<File>& files() const { return files_; }
  double seconds() const;

 private:
  void run(size_t index) noexcept override;
  bool is_held(File& file);
  void read(File& file);

  std::vector<File> files_;
  std::shared_ptr<FileBuffers> buffers_;
  std::weak_ptr<Readers> readers_;
  Held held_;
};

}  // namespace fastload
