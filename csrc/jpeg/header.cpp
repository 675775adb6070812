#include "jpeg/header.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "jpeg/markers.h"
#include "jpeg/notes.h"

namespace fastload {
namespace {

int big_endian(const uint8_t* bytes) { return bytes[0] << 8 | bytes[1]; }

// The first 0xff that is not followed by a zero, or `end`. One byte in 256 is a stuffed 0xff, which
// is too often for memchr.
const uint8_t* find_marker(const uint8_t* at, const uint8_t* end) {
  constexpr int kBlock = 128;
  for (; end - at > kBlock; at += kBlock) {
    uint8_t found = 0;
    for (int i = 0; i < kBlock; ++i) found |= at[i + 1] & -uint8_t(at[i] == 0xff);
    if (found) break;
  }
  for (; end - at >= 2; ++at) {
    if (at[0] == 0xff && at[1]) return at;
  }
  return end;
}

// Goes through a file's segments, each of which is a marker, a length and a body.
struct Segments {
  const uint8_t *at, *end;
  uint8_t marker = 0;
  Bytes body{};
  bool cut_short = false;

  // False at the end-of-image marker, and at anything that is no whole segment.
  bool next() {
    marker = 0;
    while (end - at >= 2 && at[0] == 0xff && at[1] == 0xff) ++at;  // Fill bytes.
    if (end - at >= 2 && at[0] != 0xff) return false;
    if (end - at >= 2) marker = at[1];
    if (marker == kEndOfImage) return false;
    cut_short = end - at < 4 || big_endian(at + 2) > end - at - 2;
    if (cut_short || big_endian(at + 2) < 2) return false;
    body = {at + 4, static_cast<size_t>(big_endian(at + 2) - 2)};
    at = body.data + body.size;
    return true;
  }

  // Moves to the marker that ends a scan's coded data.
  void pass_scan() {
    for (size_t restarts = 0;; at += 2) {
      at = find_marker(at, end);
      if (at == end || at[1] != restart_marker(restarts++)) return;
    }
  }

  bool is_table_or_note() const {
    return marker == kHuffmanTables || marker == kQuantisationTables ||
           marker == kRestartInterval || marker == kComment ||
           (marker >= kFirstApplication && marker <= kLastApplication);
  }
};

// The tables that a file has defined so far, by number.
struct Tables {
  Bytes quantisers[4], codes[2][4];
  bool sound = true;

  void add_quantisers(Bytes body) {
    for (size_t at = 0; sound && at < body.size;) {
      const size_t wide = body.data[at] >> 4, number = body.data[at] & 15;
      const size_t size = wide ? 128 : 64;
      sound = wide < 2 && number < 4 && size < body.size - at;
      if (sound) quantisers[number] = {body.data + at + 1, size};
      at += 1 + size;
    }
  }

  void add_codes(Bytes body) {
    for (size_t at = 0; sound && at < body.size;) {
      const size_t ac = body.data[at] >> 4, number = body.data[at] & 15;
      const uint8_t* counts = body.data + at + 1;
      const size_t size = body.size - at > 16 ? std::accumulate(counts, counts + 16, 16) : 16;
      sound = ac < 2 && number < 4 && size <= 16 + 256 && size < body.size - at;
      if (sound) codes[ac][number] = {counts, size};
      at += 1 + size;
    }
  }
};

// A frame's component is an identifier, the sampling, and a quantiser's number.
constexpr size_t kFrameStart = 6, kComponentBytes = 3;

bool read_frame(Bytes body, JpegHeader& header) {
  if (body.size < 9 || body.data[0] != 8) return false;
  header.size = {big_endian(body.data + 3), big_endian(body.data + 1)};
  header.components = body.data[5];
  const auto [width, height] = header.size;
  if (!width || !height || width > kLargestJpegSide || height > kLargestJpegSide) return false;
  if (body.size != kFrameStart + kComponentBytes * header.components) return false;
  const uint8_t* component = body.data + kFrameStart;
  const uint8_t luma = component[1];
  if (luma != 0x11 && luma != 0x21 && luma != 0x22) return false;
  if (header.components == 1) return true;  // Its sampling then means nothing.
  header.sampling = {luma >> 4, luma & 15};
  return header.components == 3 && component[0] != 'R' && component[4] == 0x11 &&
         component[7] == 0x11;
}

// A scan's header is a count, an identifier and two table numbers for each component, and three
// bytes that only a progressive file uses.
bool assign_tables(Bytes frame, Bytes scan, const Tables& tables, JpegHeader& header) {
  const int count = header.components;
  if (!tables.sound || scan.size != size_t(4 + 2 * count)) return false;
  if (std::memcmp(scan.data + scan.size - 3, "\0\x3f\0", 3)) return false;
  if (count == 3 && (scan.data[4] != scan.data[6] || scan.data[1] == scan.data[3] ||
                     scan.data[1] == scan.data[5] || scan.data[3] == scan.data[5])) {
    return false;
  }
  for (int c = 0; c < count; ++c) {
    const uint8_t* component = frame.data + kFrameStart + kComponentBytes * c;
    const int dc = scan.data[2 + 2 * c] >> 4, ac = scan.data[2 + 2 * c] & 15;
    if (component[0] != scan.data[1 + 2 * c] || component[2] > 3 || dc > 3 || ac > 3) return false;
    header.quantisers[c] = tables.quantisers[component[2]];
    header.codes[c ? 2 : 0] = tables.codes[0][dc];
    header.codes[c ? 3 : 1] = tables.codes[1][ac];
    if (!header.quantisers[c].data || !tables.codes[0][dc].data || !tables.codes[1][ac].data) {
      return false;
    }
  }
  return true;
}

// The codes must fit their lengths with none of all ones, and a DC symbol is a size.
bool are_sound_codes(Bytes table, bool ac) {
  if (!table.data) return false;
  int used = 0;
  for (int length = 1; length <= 16; ++length) used += table.data[length - 1] << (16 - length);
  const auto is_size = [](uint8_t symbol) { return symbol < 16; };
  return used <= 0xffff && (ac || std::all_of(table.data + 16, table.data + table.size, is_size));
}

bool read_scan(Bytes frame, Bytes scan, const Tables& tables, JpegHeader& header, ScanHeader& out) {
  const int count = scan.size ? scan.data[0] : 0;
  if (!tables.sound || !count || scan.size != size_t(4 + 2 * count)) return false;
  bool needs_dc = true, needs_ac = true;
  out.count = count;
  if (header.progressive) {
    const uint8_t* band = scan.data + scan.size - 3;
    const int first = band[0], last = band[1], high_bit = band[2] >> 4, low_bit = band[2] & 15;
    if (first ? first > last || last > 63 || count != 1 : last != 0) return false;
    if (low_bit > 13 || (high_bit && low_bit != high_bit - 1)) return false;
    needs_dc = !first && !high_bit;
    needs_ac = first;
    std::tie(out.first, out.last, out.shift, out.is_refinement) =
        std::tuple{first, last, low_bit, high_bit != 0};
  }
  // A scan names components in the order of the frame.
  const uint8_t *component = frame.data + kFrameStart, *end = frame.data + frame.size;
  for (int c = 0; c < count; ++c, component += kComponentBytes) {
    while (component < end && component[0] != scan.data[1 + 2 * c]) component += kComponentBytes;
    if (component == end || component[2] > 3 || !tables.quantisers[component[2]].data) return false;
    const int dc = scan.data[2 + 2 * c] >> 4, ac = scan.data[2 + 2 * c] & 15;
    if (needs_dc && (dc > 3 || !are_sound_codes(tables.codes[0][dc], false))) return false;
    if (needs_ac && (ac > 3 || !are_sound_codes(tables.codes[1][ac], true))) return false;
    out.components[c] = (component - frame.data - kFrameStart) / kComponentBytes;
    out.codes[c] = needs_dc ? tables.codes[0][dc] : needs_ac ? tables.codes[1][ac] : Bytes{};
    header.quantisers[out.components[c]] = tables.quantisers[component[2]];
  }
  return true;
}

// `visit` takes each scan, and whether quantisers have been defined since the first.
template <typename Visit>
bool for_each_scan(Bytes file, JpegHeader& header, Visit visit) {
  Segments segments{file.data + 2, file.data + file.size};
  Tables tables;
  Bytes frame;
  ScanHeader scan{};
  bool has_scan = false, has_late_quantisers = false;
  while (segments.next()) {
    const Bytes body = segments.body;
    if (has_scan && !header.progressive) return false;
    if (segments.marker == kStartOfScan) {
      if (!read_scan(frame, body, tables, header, scan)) return false;
      const uint8_t* start = segments.at;
      segments.pass_scan();
      scan.data = {start, std::min<size_t>(segments.at - start + 2, segments.end - start)};
      if (!visit(scan, has_late_quantisers)) return false;
      has_scan = true;
    } else if (segments.marker == kQuantisationTables) {
      tables.add_quantisers(body);
      has_late_quantisers |= has_scan;
    } else if (segments.marker == kHuffmanTables) {
      tables.add_codes(body);
    } else if (segments.marker == kRestartInterval) {
      tables.sound &= body.size == 2;
      if (tables.sound) scan.restart_interval = big_endian(body.data);
    } else if (!segments.is_table_or_note()) {
      if (frame.data) return false;
      frame = body;  // read_jpeg_header() has allowed nothing else before the first scan.
    }
  }
  return tables.sound && segments.marker == kEndOfImage;
}

}  // namespace

std::optional<JpegHeader> read_jpeg_header(Bytes file, bool& cut_short) {
  cut_short = false;
  if (!starts_like_jpeg(file)) return {};
  Segments segments{file.data + 2, file.data + file.size};
  JpegHeader header;
  Tables tables;
  Bytes frame;
  bool stored_as_rgb = false;
  while (segments.next()) {
    const uint8_t marker = segments.marker;
    const Bytes body = segments.body;
    if (!is_readable_note(marker, body)) return {};
    if (marker == kBaseline || marker == kExtended || marker == kProgressive) {
      if (frame.data || !read_frame(body, header)) return {};
      frame = body;
      header.progressive = marker == kProgressive;
    } else if (marker == kStartOfScan) {
      if (!frame.data || !body.size || (stored_as_rgb && header.components == 3)) return {};
      if (!header.progressive && body.data[0] != header.components) return {};
      header.plain = !header.progressive && assign_tables(frame, body, tables, header);
      header.rest = {segments.at, static_cast<size_t>(segments.end - segments.at)};
      return header;
    } else if (marker == kQuantisationTables) {
      tables.add_quantisers(body);
    } else if (marker == kHuffmanTables) {
      tables.add_codes(body);
    } else if (marker == kRestartInterval) {
      tables.sound &= body.size == 2;
      if (tables.sound) header.restart_interval = big_endian(body.data);
    } else if (marker == kAdobe) {
      stored_as_rgb |= body.size >= 12 && !std::memcmp(body.data, "Adobe", 5) && body.data[11] != 1;
    } else if (!segments.is_table_or_note()) {
      return {};
    }
  }
  cut_short = segments.cut_short;
  return {};
}

bool is_complete(const JpegHeader& header) {
  Segments segments{header.rest.data, header.rest.data + header.rest.size};
  segments.pass_scan();
  while (segments.next()) {
    if (!header.progressive) return false;
    if (segments.marker == kStartOfScan && segments.body.size) {
      segments.pass_scan();
    } else if (!segments.is_table_or_note()) {
      return false;
    }
  }
  return segments.marker == kEndOfImage;
}

bool has_sound_scans(Bytes file, const JpegHeader& header) {
  JpegHeader copy = header;
  return for_each_scan(file, copy, [](const ScanHeader&, bool) { return true; });
}

bool read_scans(Bytes file, JpegHeader& header, std::vector<ScanHeader>& scans) {
  constexpr size_t kMostScans = 3 * 64 * 14;  // Each bit of each coefficient by itself.
  scans.clear();
  return for_each_scan(file, header, [&](const ScanHeader& scan, bool has_late_quantisers) {
    scans.push_back(scan);
    return !has_late_quantisers && scans.size() <= kMostScans;
  });
}

void hide_exif(uint8_t* file, size_t size) {
  for (size_t at = 2; at + 4 <= size && file[at + 1] != kStartOfScan;) {
    if (file[at + 1] == kExif) file[at + 1] = kComment;
    at += file[at + 1] == 0xff ? 1 : 2 + big_endian(file + at + 2);
  }
}

}  // namespace fastload
