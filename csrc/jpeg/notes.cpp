#include "jpeg/notes.h"

#include <string_view>

#include "jpeg/markers.h"

namespace fastload {
namespace {

using namespace std::string_view_literals;

bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

// The bytes must be there.
size_t number_at(std::string_view text, size_t at, int count, bool is_big_endian = true) {
  size_t value = 0;
  for (int i = 0; i < count; ++i) {
    value = value << 8 | static_cast<uint8_t>(text[at + (is_big_endian ? i : count - 1 - i)]);
  }
  return value;
}

// Pillow divides the first item of XResolution by the second, which bytes or a text may lack.
bool has_readable_resolution(std::string_view tiff) {
  constexpr size_t kResolution = 0x11a, kByte = 1, kText = 2, kUndefined = 7, kEntryBytes = 12;
  if (tiff.size() < 8) return true;
  const bool is_big = tiff[0] == 'M';
  const size_t table = number_at(tiff, 4, 4, is_big);
  if (table + 2 > tiff.size()) return true;
  size_t at = table + 2, left = number_at(tiff, table, 2, is_big);
  for (; left && at + kEntryBytes <= tiff.size(); --left, at += kEntryBytes) {
    const size_t type = number_at(tiff, at + 2, 2, is_big);
    const bool is_sequence = type == kByte || type == kText || type == kUndefined;
    if (is_sequence && number_at(tiff, at, 2, is_big) == kResolution) return false;
  }
  return true;
}

// A resource is "8BIM", a code, a name and a value. The last two are padded to even lengths.
bool has_whole_resources(std::string_view body, size_t at) {
  while (at < body.size() && starts_with(body.substr(at), "8BIM")) {
    at += 6;
    if (at >= body.size()) return false;
    at += (number_at(body, at, 1) + 2) & ~size_t{1};
    if (at + 4 > body.size()) break;
    at += 4 + ((number_at(body, at, 4) + 1) & ~size_t{1});
  }
  return true;
}

}  // namespace

bool is_readable_note(uint8_t marker, Bytes bytes) {
  const std::string_view body{reinterpret_cast<const char*>(bytes.data), bytes.size};
  constexpr auto kExifStart = "Exif\0\0"sv, kResourcesStart = "Photoshop 3.0\0"sv;
  switch (marker) {
    case kFirstApplication:
      return !starts_with(body, "JFIF") || body.size() >= 7;
    case kExif:
      return !starts_with(body, kExifStart) ||
             has_readable_resolution(body.substr(kExifStart.size()));
    case kColourProfile:
      return !starts_with(body, "ICC_PROFILE\0"sv) || body.size() >= 14;
    case kPhotoshop:
      return !starts_with(body, kResourcesStart) ||
             has_whole_resources(body, kResourcesStart.size());
    case kAdobe:
      return !starts_with(body, "Adobe") || body.size() >= 7;
    default:
      return true;
  }
}

}  // namespace fastload
