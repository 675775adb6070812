#include "jpeg/coded_data.h"

#include "jpeg/markers.h"

namespace fastload {
namespace {

constexpr size_t kLongestScan = size_t{1} << 27;  // So that a count of bits has room in an int.

}  // namespace

const uint8_t* unstuff(Bytes coded, uint8_t* out, std::vector<int>& intervals) {
  const uint8_t *at = coded.data, *end = at + std::min(coded.size, kLongestScan), *first = out;
  intervals.assign(1, 0);
  for (;; at += 2) {
    if (end - at < 2) return nullptr;
    const auto* found = static_cast<const uint8_t*>(std::memchr(at, 0xff, end - 1 - at));
    if (!found) return nullptr;
    std::memcpy(out, at, found + 1 - at);
    out += found - at;
    at = found;
    if (!at[1]) {
      ++out;
      continue;
    }
    intervals.push_back(8 * (out - first));
    if (at[1] != restart_marker(intervals.size() - 2)) return at;
  }
}

bool CodedData::read(const JpegHeader& header) {
  uint8_t* first = memory_.reserve(std::min(header.rest.size, kLongestScan) + Scan::kSlack);
  const uint8_t *at = unstuff(header.rest, first, intervals_),
                *end = header.rest.data + header.rest.size;
  if (!at) return false;
  end_in_file_ = at;
  scan_ = {first, intervals_.back() / 8, header.luma_blocks(), header.blocks()};
  std::memset(first + scan_.bytes, 0, Scan::kSlack);
  while (at < end && *at == 0xff) ++at;
  return at < end && *at == kEndOfImage;
}

}  // namespace fastload
