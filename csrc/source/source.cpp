#include "source/source.h"

#include <algorithm>
#include <array>

#include "base/stopwatch.h"
#include "jpeg/decoder.h"
#include "jpeg/libjpeg_reader.h"
#include "jpeg/tiles.h"
#include "png/decoder.h"
#include "source/file.h"

namespace fastload {
namespace {

enum class Format { kPixels, kTiles, kJpeg, kPng };

// Most photos fit, and so take one system call.
constexpr size_t kFirstRead = size_t{256} << 10;

// Decoding takes turns with the resize, so each strip is timed.
class TimedReader : public RowReader {
 public:
  RowReader* reader = nullptr;
  float seconds = 0;

  Image read(int count, Scratch& scratch) override {
    return timed([&] { return reader->read(count, scratch); });
  }
  void skip(int count, Scratch& scratch) override { reader->skip(count, scratch); }
  bool has_planes() const override { return reader->has_planes(); }
  Planes read_planes(int count, Scratch& scratch) override {
    return timed([&] { return reader->read_planes(count, scratch); });
  }

  template <typename Work>
  auto timed(Work work) -> decltype(work()) {
    Stopwatch watch;
    const auto result = work();
    seconds += watch.lap();
    return result;
  }
};

}  // namespace

struct Source::State {
  Format format = Format::kPixels;
  Record record{};
  Bytes bytes;
  Size original, stored;
  Scratch contents;
  std::optional<JpegHeader> jpeg;
  std::optional<PngHeader> png;
  bool is_ours = false;  // Whether `decoder` has opened `jpeg`.

  JpegDecoder decoder;
  std::optional<PixelReader> pixels;
  std::optional<LibjpegReader> libjpeg;
  PngDecoder png_decoder;
  TimedReader timed;

  // These are given a file's start, or all of it. If they return false, `wanted` is set to how much
  // of the file is worth another try.
  bool open(Bytes start, bool is_whole, int64_t max_pixels, size_t& wanted);
  bool open_jpeg(Bytes start, bool is_whole, int64_t max_pixels, size_t& wanted);
  bool open_png(Bytes start, int64_t max_pixels, size_t& wanted);

  RowReader* decode(const Kernels& kernels, Window window, int reduction, JpegIndex* index);
};

bool Source::State::open(Bytes start, bool is_whole, int64_t max_pixels, size_t& wanted) {
  wanted = 0;
  record = {};
  bytes = start;
  format = starts_like_jpeg(start) ? Format::kJpeg : Format::kPng;
  const bool opened = format == Format::kJpeg ? open_jpeg(start, is_whole, max_pixels, wanted)
                                              : open_png(start, max_pixels, wanted);
  if (opened) original = stored = format == Format::kJpeg ? jpeg->size : png->size;
  return opened;
}

bool Source::State::open_jpeg(Bytes start, bool is_whole, int64_t max_pixels, size_t& wanted) {
  bool cut_short;
  jpeg = read_jpeg_header(start, cut_short);
  if (cut_short) wanted = 2 * start.size;
  if (!jpeg || jpeg->size.area() > max_pixels) return false;
  // Only a search finds the end. Few photos take a byte for each pixel, and noise takes four.
  const size_t header = start.size - jpeg->rest.size, area = jpeg->size.area();
  wanted = std::clamp(2 * start.size, header + area, header + 8 * area + kFirstRead);
  if (!is_whole && jpeg->rest.size < area) return false;
  is_ours = decoder.open(start, *jpeg);
  return is_ours || is_complete(*jpeg);
}

bool Source::State::open_png(Bytes start, int64_t max_pixels, size_t& wanted) {
  png = fastload::open_png(start, max_pixels, wanted);
  return png.has_value();
}

RowReader* Source::State::decode(const Kernels& kernels, Window window, int reduction,
                                 JpegIndex* index) {
  if (format == Format::kPng) {
    png_decoder.start(kernels, *png, window);
    return &png_decoder;
  }
  const bool is_lossy = reduction > 1 || (format == Format::kJpeg && record.is_scaled());
  if (leaves_jpegs_to_pillow && !is_lossy) throw Undecodable{};
  Piece piece{bytes};
  if (format == Format::kTiles) {
    piece = splice_tiles(bytes, stored, window, contents);
    window.x.begin -= piece.left;
    window.y.begin -= piece.top;
    bool cut_short;
    jpeg = read_jpeg_header(piece.jpeg, cut_short);
    is_ours = jpeg && decoder.open(piece.jpeg, *jpeg);
    index = nullptr;
  }
  if (is_ours && reduction == 1 && decoder.start(*kernels.decoder, window, index)) return &decoder;
  if (is_ours && reduction > 1) {
    if (RowReader* reader = decoder.start_reduced(*kernels.decoder, window, reduction, index)) {
      return reader;
    }
  }
  return &libjpeg.emplace(piece.jpeg, reduction, window);
}

Source::Source() : state_(new State) {}
Source::~Source() = default;

bool Source::open_file(const std::string& path, int64_t max_pixels) {
  File file(path, state_->contents);
  for (size_t wanted = kFirstRead;;) {
    const Bytes start = file.start(wanted);
    const bool is_whole = start.size == file.size();
    if (state_->open(start, is_whole, max_pixels, wanted)) return true;
    if (is_whole || wanted <= start.size) return false;
  }
}

bool Source::open_bytes(Bytes file, int64_t max_pixels) {
  size_t wanted;
  return state_->open(file, true, max_pixels, wanted);
}

bool Source::open_encoded(const Record& record, int64_t max_pixels) {
  record.check_sum();
  const uint32_t points = record.strides[0];
  if (points > record.length) throw Damaged{};
  const Bytes file{record.bytes().data, record.length - points};
  const bool opened = open_bytes(file, max_pixels);
  state_->record = record;
  if (opened && record.is_scaled()) state_->original = record.original();
  if (opened && state_->format == Format::kJpeg)
    state_->decoder.use_points({file.data + file.size, points});
  return opened;
}

void Source::open_record(const Record& record) {
  record.check_size();
  if (record.kind == kTiles) record.check_sum();  // Pixels do no harm until they are delivered.
  state_->format = record.kind == kTiles ? Format::kTiles : Format::kPixels;
  state_->record = record;
  state_->bytes = record.bytes();
  state_->original = record.original();
  state_->stored = record.stored();
}

void Source::use_indices() {
  static const auto kGreys = [] {
    std::array<uint8_t, 3 * 256> palette;
    for (size_t i = 0; i < palette.size(); ++i) palette[i] = static_cast<uint8_t>(i / 3);
    return palette;
  }();
  if (state_->format == Format::kPng) state_->png->palette = {kGreys.data(), kGreys.size()};
}

Size Source::original() const { return state_->original; }
Size Source::stored() const { return state_->stored; }

int Source::reduction_within(double most) const {
  if (state_->format != Format::kJpeg || !(state_->is_ours || libjpeg_version())) return 1;
  return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

RowReader& Source::rows(const Kernels& kernels, Window window, int reduction, bool reads_once) {
  State& state = *state_;
  if (state.format == Format::kPixels) return state.pixels.emplace(kernels, state.record, window);
  JpegIndex* index = reads_once ? nullptr : JpegIndex::current.load();
  state.timed.reader =
      state.timed.timed([&] { return state.decode(kernels, window, reduction, index); });
  return state.timed;
}

void Source::check_unchanged() const { state_->record.check_sum(); }

bool Source::is_jpeg() const {
  return state_->format == Format::kJpeg || state_->format == Format::kTiles;
}

Window Source::copy_jpeg(Window window, std::vector<uint8_t>& jpeg) {
  State& state = *state_;
  if (state.format == Format::kJpeg) {
    jpeg.assign(state.bytes.data, state.bytes.data + state.bytes.size);
    hide_exif(jpeg.data(), jpeg.size());
    return Window::all(state.stored);
  }
  const Piece piece = splice_tiles(state.bytes, state.stored, window, state.contents);
  jpeg.assign(piece.jpeg.data, piece.jpeg.data + piece.jpeg.size);
  return {{piece.left, window.x.end() - piece.left}, {piece.top, window.y.end() - piece.top}};
}

float Source::close() noexcept {
  state_->libjpeg.reset();
  state_->png_decoder.trim();
  state_->decoder.trim();
  state_->contents.trim();
  return std::exchange(state_->timed.seconds, 0);
}

}  // namespace fastload
