#include "png/header.h"

#include <algorithm>
#include <string_view>

#include "base/checksum.h"

namespace fastload {
namespace {

constexpr std::string_view kStart{"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16};
// A chunk is a length, a name, a body and a CRC.
constexpr size_t kSignatureBytes = 8, kFrameBytes = 12, kHeaderBytes = 13;
constexpr uint32_t kLargestSide = 1'000'000;  // libpng's limit.
constexpr size_t kLargestDeflateRatio = 1032;
// Pillow refuses a file whose notes come to 64 MB, and inflates each to 1 MB at most.
constexpr size_t kMostNoteBytes = size_t{16} << 20, kMostDeflatedNotes = 32;

uint32_t big_endian(const uint8_t* b) {
  return uint32_t{b[0]} << 24 | b[1] << 16 | b[2] << 8 | b[3];
}

std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data), bytes.size};
}

std::optional<PngHeader> read_fields(const uint8_t* body) {
  const uint32_t width = big_endian(body), height = big_endian(body + 4);
  const int depth = body[8], colour = body[9];
  if (!width || !height || width > kLargestSide || height > kLargestSide) return {};
  if (body[10] || body[11] || body[12]) return {};  // Compression, filtering and interlacing.
  const bool packed = depth == 1 || depth == 2 || depth == 4, wide = depth == 16;
  const bool known = colour == PngHeader::kGrey      ? packed || depth == 8 || wide
                     : colour == PngHeader::kPalette ? packed || depth == 8
                                                     : !(colour & ~6) && (depth == 8 || wide);
  if (!known) return {};
  return PngHeader{{int(width), int(height)}, depth, PngHeader::Colour(colour), {}, {}};
}

// What the zlib stream inflates to: each row, after the number of its filter.
size_t filtered_bytes(const PngHeader& header) {
  const size_t bits = size_t(header.size.width) * header.channels() * header.depth;
  return (1 + (bits + 7) / 8) * header.size.height;
}

// Whether some version of libpng, or OpenCV's own reader of chunks, refuses a file for this chunk.
bool troubles_libpng(std::string_view name, Bytes body, const PngHeader& header) {
  constexpr size_t kLargestChunk = 8'000'000 - kFrameBytes;
  if (name == "IDAT") return false;
  if (name[2] >= 'a' || body.size > kLargestChunk) return true;  // That letter's case is reserved.
  if (name == "PLTE") return !body.size || !(header.colour & PngHeader::kRgb);
  if (name == "bKGD") return body.size != 1 && body.size != 2 && body.size != 6;
  return name == "IEND" && body.size;
}

// The chunks that do not bear on the pixels.
struct Notes {
  NoteCheck is_small;
  size_t deflated = 0;

  bool accept(std::string_view name, Bytes body, const PngHeader& header) {
    const auto is_letter = [](char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; };
    if (!std::all_of(name.begin(), name.end(), is_letter) || name[0] < 'a') return false;
    if (name == "acTL" || name == "fcTL" || name == "fdAT") return false;  // An animation.
    if (name == "gAMA") return body.size == 4;
    if (name == "cHRM") return body.size == 32;
    if (name == "sRGB") return body.size == 1;
    if (name == "pHYs") return body.size == 9;
    if (name == "tRNS") {
      return header.colour == PngHeader::kPalette
                 ? body.size && 3 * body.size <= header.palette.size
                 : body.size == size_t(2 * header.channels());
    }
    if (name != "tEXt" && name != "iTXt" && name != "zTXt" && name != "iCCP") return true;
    const std::string_view text = text_of(body), key = text.substr(0, text.find('\0'));
    // Pillow keeps text among its own facts about the file, and acts on these.
    if (key == "interlace" || key == "transparency" || key == "bbox" || key == "default_image") {
      return false;
    }
    if (name == "tEXt") return true;
    // A zero follows the key's end: the method of compression, or in iTXt the lack of any.
    const size_t rest = key.size() + 2;
    if (rest > body.size || body.data[rest - 1]) return false;
    if (name == "iTXt") return true;
    return ++deflated <= kMostDeflatedNotes && is_small({body.data + rest, body.size - rest});
  }
};

}  // namespace

std::optional<PngHeader> read_png_header(Bytes start, int64_t max_pixels, NoteCheck is_small,
                                         size_t& wanted) {
  if (start.size < kStart.size() + kHeaderBytes) return {};
  if (text_of({start.data, kStart.size()}) != kStart) return {};
  auto header = read_fields(start.data + kStart.size());
  if (!header || header->size.area() > max_pixels) return {};
  // Twice what the rows take without any compression.
  const size_t most_data = 2 * (header->size.area() * header->channels() * header->depth / 8 +
                                16 * header->size.height + 4096);
  Notes notes{is_small};
  size_t data_bytes = 0, note_bytes = 0;
  std::string_view name;
  for (size_t at = kSignatureBytes; name != "IEND";) {
    const bool follows_data = name == "IDAT";
    const size_t length = start.size - at < kFrameBytes ? 0 : big_endian(start.data + at);
    const size_t end = at + kFrameBytes + length;
    if (end > start.size) {
      if (end <= most_data + kMostNoteBytes) wanted = std::max(end + kFrameBytes, 4 * start.size);
      return {};
    }
    const Bytes body{start.data + at + 8, length};
    name = text_of({start.data + at + 4, 4});
    if (crc32({start.data + at + 4, length + 4}) != big_endian(body.data + length)) return {};
    (name == "IDAT" ? data_bytes : note_bytes) += end - at;
    if (data_bytes > most_data || note_bytes > kMostNoteBytes) return {};
    if (name == "IDAT") {
      if (!follows_data && data_bytes != end - at) return {};
      header->data = {start.data + end - data_bytes, data_bytes};
    } else if (name == "PLTE") {
      if (header->palette.data || data_bytes || length % 3 || length > 3 * 256) return {};
      header->palette = body;
    } else if (at != kSignatureBytes && name != "IEND" && !notes.accept(name, body, *header)) {
      return {};
    }
    header->has_transparency |= name == "tRNS";
    header->troubles_libpng |= troubles_libpng(name, body, *header);
    header->has_exif |= name == "eXIf";
    at = end;
  }
  if (!data_bytes || (header->colour == PngHeader::kPalette && !header->palette.size)) return {};
  if (kLargestDeflateRatio * data_bytes < filtered_bytes(*header)) return {};
  return header;
}

bool has_sound_zlib_header(const PngHeader& header) {
  if (big_endian(header.data.data) < 2) return false;
  const unsigned method = header.data.data[8], flags = header.data.data[9];
  const bool needs_dictionary = flags & 32;
  if (method % 16 != 8 || method > 0x78 || (method << 8 | flags) % 31 || needs_dictionary) {
    return false;
  }
  return method == 0x78 || size_t{256} << (method >> 4) >= filtered_bytes(header);
}

size_t join_png_data(const PngHeader& header, uint8_t* stream) {
  size_t joined = 0;
  for (size_t at = 0; at < header.data.size;) {
    const size_t length = big_endian(header.data.data + at);
    std::memcpy(stream + joined, header.data.data + at + 8, length);
    joined += length;
    at += kFrameBytes + length;
  }
  return joined;
}

}  // namespace fastload
