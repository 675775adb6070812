// Keeps the entry points of the files that have been read, so that later epochs need not find them.
#pragma once

#include <atomic>

#include "jpeg/entry_points.h"

namespace fastload {

// Keeps about one point for every 512 bytes of the file, in 8 bytes. False if one does not fit its
// word, which takes DCs that no image has.
bool pack_points(const EntryPoints& points, std::vector<uint64_t>& words);
void unpack_points(Bytes packed, EntryPoints& points);

// A file is known by its contents. A path, a size and a time can all stay the same through a
// change, and a file that is in memory has none of them.
struct ContentsKey {
  uint64_t hash, size;
  static ContentsKey of(Bytes file);
};

// The memory is shared with other processes, so ranks and workers fill one index and it
// outlives them. It only grows, and takes no lock that a fork or a killed worker could leave held.
// Nothing is evicted: an epoch reads every file once, so the newest are no likelier to be next.
class JpegIndex {
 public:
  struct Usage {
    uint64_t files, bytes, budget;
    uint64_t refused;  // The reads of files for which there was no room.
  };

  // Takes pages only as it fills them. If the system refuses the addresses, the budget is 0.
  // `file` is a descriptor of `budget` bytes, which are zeros or another process's index, or -1.
  explicit JpegIndex(size_t budget, int file = -1);
  JpegIndex(const JpegIndex&) = delete;
  ~JpegIndex();

  // `points` come back empty for a file that was added with none, as one that is not decodable.
  bool find(const ContentsKey& file, EntryPoints& points) const;
  void add(const ContentsKey& file, const EntryPoints& points);
  Usage usage() const;

  // The one that this process uses, or null. It must never be destroyed.
  static std::atomic<JpegIndex*> current;

 private:
  struct Counters;
  struct Node;
  std::atomic<uint32_t>& bucket(const ContentsKey& file) const;

  uint64_t* words_ = nullptr;  // The counters, the buckets, and then nodes end to end.
  Counters* counters_ = nullptr;
  size_t capacity_ = 0, buckets_ = 0;
};

}  // namespace fastload
