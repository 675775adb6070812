#include "jpeg/index.h"

#include <sys/mman.h>

namespace fastload {
namespace {

// Digits of pi, for want of any pattern.
constexpr uint64_t kSalts[] = {0x243f6a8885a308d3, 0x13198a2e03707344, 0xa4093822299f31d0,
                               0x082efa98ec4e6c89, 0x452821e638d01377};

uint64_t mix(uint64_t a, uint64_t b) {
  const auto product = static_cast<unsigned __int128>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// A point is packed as the bits and the MCUs since the one before, and its three signed DCs.
constexpr int kBitsWidth = 15, kMcusWidth = 13, kDcWidth = 12;
constexpr int kKeptSpacingBits = 2 * Speculation::kSpacingBits;

uint64_t pack(const EntryPoint& point, const EntryPoint& before) {
  uint64_t word = 0;
  for (const uint16_t dc : point.dc) word = word << kDcWidth | dc % (1 << kDcWidth);
  word = word << kMcusWidth | (point.mcu - before.mcu) % (1 << kMcusWidth);
  return word << kBitsWidth | (point.bit - before.bit) % (1 << kBitsWidth);
}

EntryPoint unpack(uint64_t word, const EntryPoint& before) {
  EntryPoint point{before.bit + int(word % (1 << kBitsWidth)),
                   before.mcu + int((word >> kBitsWidth) % (1 << kMcusWidth)),
                   {}};
  for (int c = 0; c < 3; ++c) {
    point.dc[c] = static_cast<int64_t>(word << c * kDcWidth) >> (64 - kDcWidth);
  }
  return point;
}

}  // namespace

bool pack_points(const EntryPoints& points, std::vector<uint64_t>& words) {
  EntryPoint before{};
  for (const EntryPoint& point : points) {
    // The DCs are zero at a restart, which no segment may run across, and at both ends.
    const bool needed = !(point.dc[0] | point.dc[1] | point.dc[2]);
    if (!needed && point.bit / kKeptSpacingBits == before.bit / kKeptSpacingBits) continue;
    before = unpack(words.emplace_back(pack(point, before)), before);
    if (before.bit != point.bit || before.mcu != point.mcu) return false;
    if (!std::equal(point.dc, point.dc + 3, before.dc)) return false;
  }
  return true;
}

void unpack_points(Bytes packed, EntryPoints& points) {
  points.resize(packed.size / 8);
  EntryPoint point{};
  for (size_t i = 0; i < points.size(); ++i) {
    uint64_t word;
    std::memcpy(&word, packed.data + 8 * i, 8);
    points[i] = point = unpack(word, point);
  }
}

ContentsKey ContentsKey::of(Bytes file) {
  uint64_t chains[4] = {kSalts[0], kSalts[1], kSalts[2], kSalts[3]}, words[8];
  const auto absorb = [&] {
    for (int i = 0; i < 4; ++i) {
      chains[i] += mix(words[2 * i] ^ kSalts[4], words[2 * i + 1] ^ chains[i]);
    }
  };
  size_t done = 0;
  for (; done + sizeof words <= file.size; done += sizeof words) {
    for (int i = 0; i < 8; ++i) std::memcpy(words + i, file.data + done + 8 * i, 8);
    absorb();
  }
  uint64_t last[8] = {};
  std::memcpy(last, file.data + done, file.size - done);
  std::copy_n(last, 8, words);
  absorb();
  return {mix(chains[0], chains[1]) + mix(chains[2], chains[3]), file.size};
}

struct JpegIndex::Counters {
  std::atomic<uint64_t> words, files, refused;
};

// Its packed points follow it. Nodes are named by their first word, and 0 names none.
struct JpegIndex::Node {
  ContentsKey file;
  uint32_t next, count;
};

std::atomic<JpegIndex*> JpegIndex::current{nullptr};

JpegIndex::JpegIndex(size_t budget, int file) {
  const size_t capacity = std::min<size_t>(budget / 8, UINT32_MAX);
  // A bucket for each 2 kB, which is about the index of one ordinary photo.
  const size_t buckets = capacity / 256 + 1, used = sizeof(Counters) / 8 + buckets / 2 + 1;
  if (capacity < used) return;
  void* memory = mmap(nullptr, 8 * capacity, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  if (memory == MAP_FAILED) return;
  words_ = static_cast<uint64_t*>(memory);
  counters_ = static_cast<Counters*>(memory);
  uint64_t untouched = 0;
  counters_->words.compare_exchange_strong(untouched, used);
  capacity_ = capacity;
  buckets_ = buckets;
}

JpegIndex::~JpegIndex() {
  if (words_) munmap(words_, 8 * capacity_);
}

std::atomic<uint32_t>& JpegIndex::bucket(const ContentsKey& file) const {
  static_assert(std::atomic<uint64_t>::is_always_lock_free, "processes share these");
  return reinterpret_cast<std::atomic<uint32_t>*>(counters_ + 1)[file.hash % buckets_];
}

bool JpegIndex::find(const ContentsKey& file, EntryPoints& points) const {
  for (uint32_t at = words_ ? bucket(file).load() : 0; at;) {
    const Node* node = reinterpret_cast<const Node*>(words_ + at);
    at = node->next;
    if (node->file.hash != file.hash || node->file.size != file.size) continue;
    unpack_points({reinterpret_cast<const uint8_t*>(node + 1), size_t{8} * node->count}, points);
    return true;
  }
  return false;
}

void JpegIndex::add(const ContentsKey& file, const EntryPoints& points) {
  std::vector<uint64_t> packed;
  packed.reserve(points.size());
  if (!words_ || !pack_points(points, packed)) return;
  const size_t length = sizeof(Node) / 8 + packed.size();
  uint64_t at = counters_->words;
  do {
    if (at + length > capacity_) return void(++counters_->refused);
  } while (!counters_->words.compare_exchange_weak(at, at + length));
  Node* node = new (words_ + at) Node{file, bucket(file), static_cast<uint32_t>(packed.size())};
  std::copy(packed.begin(), packed.end(), reinterpret_cast<uint64_t*>(node + 1));
  while (!bucket(file).compare_exchange_weak(node->next, at)) {
  }
  ++counters_->files;
}

JpegIndex::Usage JpegIndex::usage() const {
  if (!words_) return {};
  const uint64_t bucket_bytes = sizeof(Counters) + 8 * (buckets_ / 2 + 1);
  return {counters_->files, 8 * counters_->words - bucket_bytes, 8 * capacity_, counters_->refused};
}

}  // namespace fastload
