#include <algorithm>

#include "base/checksum.h"
#include "draws.h"
#include "jobs/jobs.h"
#include "jobs/storage.h"
#include "jpeg/encoder.h"
#include "jpeg/libjpeg_reader.h"
#include "jpeg/tiles.h"
#include "jpegs.h"

using namespace fastload;
using check::between;

namespace {

Size some_size() { return {between(1, 130), between(1, 70)}; }

std::vector<uint8_t> some_tiles(Size size) {
  return encode_tiles(check::noise(3 * size.area()).data(), size, between(1, 100));
}

Record record_of(const std::vector<uint8_t>& bytes, Size size, RecordKind kind) {
  Record record = packed_pixels(bytes.data(), size, {size.width * 2 + 1, size.height * 2});
  record.length = bytes.size();
  record.checksum = crc32({bytes.data(), bytes.size()});
  record.kind = kind;
  return record;
}

Work work_of(const std::vector<Record>& records, uint64_t key) {
  const Kernels& kernels = chosen_kernels();
  const RandomResizedCrop crop = random_crop({9, 9});
  Work work{{std::make_shared<Program>(Program{{crop}, kernels, Writer(kernels, {}, false)})}, {}};
  for (const Record& record : records) {
    Sample& sample = work.samples.emplace_back();
    sample.record = record;
    sample.program = work.programs[0].get();
    if (record.original().area() > 0) sample.params = some_params({crop}, key, record.original());
  }
  return work;
}

Outcome outcome_of(const Record& record, uint64_t key = 0) {
  ReadJob read(work_of({record}, key));
  read.work();
  RenderJob render(work_of({record}, key), {});
  render.work();
  return render.sample(0).outcome;
}

}  // namespace

TEST(the_checksum_is_crc32_at_any_length_and_alignment) {
  CHECK(crc32({reinterpret_cast<const uint8_t*>("123456789"), 9}) == 0xcbf43926);
  for (size_t length = 0; length < 1500; ++length) {
    const size_t skip = between(0, 15);
    const std::vector<uint8_t> bytes = check::noise(skip + length);
    CHECK(crc32({bytes.data() + skip, length}) == portable_crc32({bytes.data() + skip, length}));
  }
}

TEST(spliced_tiles_hold_the_pixels_of_a_full_decode) {
  for (int round = 0; round < 800; ++round) {
    const Size size = some_size(), counts = tile_counts(size);
    const std::vector<uint8_t> record = some_tiles(size);
    const auto whole = decode_whole({record.begin() + 4 * (counts.area() + 1), record.end()});
    const auto [x, y] = Window{some_of(size.width), some_of(size.height)};
    Scratch scratch;
    const Piece piece = splice_tiles({record.data(), record.size()}, size, {x, y}, scratch);
    const auto header = header_of(piece.jpeg);
    CHECK(header && is_complete(*header));
    CHECK(header->size.width <= x.count + 64 && header->size.height <= y.count + 32);
    LibjpegReader reader(piece.jpeg, 1,
                         {{x.begin - piece.left, x.count}, {y.begin - piece.top, y.count}});
    check_window(reader, {x, y}, whole, counts.width * kTile.width);
    Source source;
    source.open_record(record_of(record, size, kTiles));
    RowReader& rows = source.rows(*usable_kernels()[round % usable_kernels().size()], {x, y});
    CHECK(rows.has_planes());
    check_window(rows, {x, y}, whole, counts.width * kTile.width);
  }
}

TEST(a_record_that_changes_while_it_is_read_is_caught) {
  std::vector<uint8_t> pixels = check::noise(3 * 20 * 20);
  Source source;
  source.open_record(record_of(pixels, {20, 20}, kRaw));
  source.check_unchanged();
  pixels[700] ^= 1;
  try {
    source.check_unchanged();
    CHECK(false);
  } catch (const Damaged&) {
  }
}

TEST(any_flipped_bit_in_a_record_is_caught) {
  for (int round = 0; round < 300; ++round) {
    const Size size = some_size();
    std::vector<uint8_t> bytes = round % 2 ? some_tiles(size) : check::noise(3 * size.area());
    const Record record = record_of(bytes, size, round % 2 ? kTiles : kRaw);
    CHECK(outcome_of(record) == Outcome::kDone);
    bytes[between(0, bytes.size() - 1)] ^= 1 << between(0, 7);
    CHECK(outcome_of(record) == Outcome::kDamaged);
  }
}

// The checksum is made to fit, so that the damage reaches the parser, the splicer and the decoder.
TEST(a_fuzzed_record_never_reads_or_writes_out_of_bounds) {
  int counts[4] = {};
  for (int round = 0; round < 400; ++round) {
    const Size size = some_size();
    const bool tiled = round % 8;
    const std::vector<uint8_t> sound = tiled ? some_tiles(size) : check::noise(3 * size.area());
    for (int variant = 0; variant < 40; ++variant) {
      const size_t length = between(0, 9) ? sound.size() : between(0, sound.size());
      std::vector<uint8_t> bytes(sound.begin(), sound.begin() + length);
      for (int i = between(0, 3); i > 0 && length; --i) {
        const int reach =
            std::min<int>(between(0, 1) ? 4 * tile_counts(size).area() + 200 : length, length);
        bytes[between(0, reach - 1)] = between(0, 2) ? between(0, 255) : 0xff * between(0, 1);
      }
      Record record = record_of(bytes, size, tiled ? kTiles : kRaw);
      int32_t* fields[] = {&record.size[0], &record.size[1], &record.original_size[0],
                           &record.original_size[1], &record.strides[0]};
      const int32_t values[] = {0, -1, 1, between(2, 300), 65500, 1 << 28, INT32_MAX, INT32_MIN};
      if (!between(0, 2)) *fields[between(0, 4)] = values[between(0, 7)];
      if (!between(0, 20)) record.kind = between(kRaw, kTiles + 1);
      ++counts[static_cast<int>(outcome_of(record, variant))];
    }
  }
  CHECK(counts[int(Outcome::kDone)] > 1000 && counts[int(Outcome::kDamaged)] > 1000);
  CHECK(counts[int(Outcome::kNeedsPillow)] > 100);
}

TEST(threads_share_a_batch_of_small_records) {
  const Size size{12, 10};
  const std::vector<uint8_t> bytes = check::noise(3 * size.area());
  const std::vector<Record> records(101, record_of(bytes, size, kRaw));
  std::vector<uint8_t> together(101 * 3 * 9 * 9), alone(together);
  Pool pool(4);
  pool.submit(std::make_shared<ReadAheadJob>(records));
  const auto job =
      std::make_shared<RenderJob>(work_of(records, 1), Batch{together.data(), 3 * 9 * 9});
  pool.submit(job);
  RenderJob(work_of(records, 1), {alone.data(), 3 * 9 * 9}).work();
  CHECK(job->settles_within(60) && job->wait() && together == alone);
}
