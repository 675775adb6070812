#include <algorithm>
#include <thread>

#include "differential.h"

using namespace fastload;
using check::between;

namespace {

Size size_up_to(int side) { return {between(5, side), between(1, side)}; }

// One that is long enough to be split, and so to be indexed.
std::vector<uint8_t> long_jpeg() {
  for (;;) {
    const std::vector<uint8_t> file = random_jpeg({200, 160}, false);
    if (file.size() > 8000 && !header_of(bytes_of(file))->restart_interval) return file;
  }
}

void decode_with(JpegIndex& index, const std::vector<uint8_t>& file) {
  const auto decoder = std::make_unique<JpegDecoder>();
  const JpegHeader header = *header_of(bytes_of(file));
  const Window window = Window::all(header.size);
  CHECK(decoder->open(bytes_of(file), header));
  CHECK(decoder->start(*chosen_kernels().decoder, window, &index));
  check_window(*decoder, window, decode_whole(file), header.size.width);
}

}  // namespace

TEST(every_version_decodes_baseline_files_to_libjpegs_pixels) {
  for (int round = 0; round < 400; ++round) {
    CHECK(decodes_like_libjpeg(random_jpeg(size_up_to(round % 8 ? 70 : 400), false)));
  }
}

TEST(so_it_does_with_progressive_files_of_any_script) {
  for (int round = 0; round < 400; ++round) {
    CHECK(decodes_like_libjpeg(random_jpeg(size_up_to(round % 8 ? 70 : 300), true)));
  }
}

TEST(so_it_does_with_files_that_are_very_wide_or_very_tall) {
  for (int round = 0; round < 6; ++round) {
    CHECK(decodes_like_libjpeg(random_jpeg({between(5, 20), between(3000, 6000)}, false)));
    CHECK(decodes_like_libjpeg(random_jpeg({between(9000, 12000), between(1, 12)}, false)));
  }
}

TEST(a_reduced_image_is_close_to_libjpegs_and_a_window_is_a_part_of_it) {
  const auto decoder = std::make_unique<JpegDecoder>();
  double apart = 0, values = 0;
  for (int round = 0; round < 300; ++round) {
    const std::vector<uint8_t> file = random_jpeg(size_up_to(round % 8 ? 70 : 400));
    const JpegHeader header = *header_of(bytes_of(file));
    const int reduction = 1 << between(1, 3);
    const Size size = reduced(header.size, reduction);
    const auto start = [&](Window window) -> RowReader& {
      RowReader* reader = decoder->start_reduced(*chosen_kernels().decoder, window, reduction, {});
      CHECK(reader);
      return *reader;
    };
    CHECK(decoder->open(bytes_of(file), header));
    Scratch scratch;
    const Image image = start(Window::all(size)).read(size.height, scratch);
    const std::vector<uint8_t> theirs = decode_whole(file, reduction);
    std::vector<uint8_t> ours(theirs.size());
    for (size_t i = 0; i < ours.size(); ++i, ++values) {
      ours[i] = image.row(i / 3 / size.width)[i / 3 % size.width * kLanes + i % 3];
      apart += std::abs(ours[i] - theirs[i]);
      // Both then take each block's mean.
      if (reduction == 8 && header.luma_blocks() == 1) CHECK(std::abs(ours[i] - theirs[i]) <= 3);
    }
    const Window window{some_of(size.width), some_of(size.height)};
    check_window(start(window), window, ours, size.width);
  }
  CHECK(apart / values < 5);  // The pictures have much noise, which libjpeg lets alias.
}

TEST(a_damaged_file_gives_libjpegs_pixels_or_is_declined) {
  int decoded = 0, declined = 0;
  for (int round = 0; round < 200; ++round) {
    const std::vector<uint8_t> sound =
        round % 8 ? random_jpeg(size_up_to(40), round % 2) : long_jpeg();
    for (int copy = 0; copy < 15; ++copy) {
      std::vector<uint8_t> file = sound;
      const auto somewhere = [&] { return file.begin() + between(0, file.size() - 9); };
      if (copy % 3 == 0) *somewhere() ^= 1 << between(0, 7);
      if (copy % 3 == 1) std::generate_n(somewhere(), between(1, 8), check::generator());
      if (copy % 3 == 2) file.erase(somewhere());
      ++(decodes_like_libjpeg(file) ? decoded : declined);
    }
  }
  CHECK(decoded > 200 && declined > 200);
}

TEST(spare_bytes_after_the_last_block_do_no_harm) {
  for (int round = 0; round < 20; ++round) {
    std::vector<uint8_t> file = round % 2 ? random_jpeg(size_up_to(40), false) : long_jpeg();
    file.insert(file.end() - 2, between(1, 600), between(0, 254));
    CHECK(decodes_like_libjpeg(file));
  }
}

TEST(the_index_takes_under_two_percent_and_holds_each_file_once) {
  JpegIndex index(1 << 20);
  size_t bytes = 0;
  for (int round = 0; round < 6; ++round) {
    const std::vector<uint8_t> file = long_jpeg();
    bytes += file.size();
    decode_with(index, file);
    decode_with(index, file);
  }
  CHECK(index.usage().files == 6 && index.usage().bytes < bytes / 50 && !index.usage().refused);
}

TEST(a_full_index_leaves_files_to_be_split_again) {
  for (const size_t budget : {0, 1000}) {
    JpegIndex index(budget);
    for (int round = 0; round < 10; ++round) decode_with(index, long_jpeg());
    CHECK(index.usage().bytes <= budget &&
          index.usage().files + index.usage().refused == 10 * !!budget);
  }
}

TEST(any_changed_bit_changes_the_fingerprint) {
  for (std::vector<uint8_t> file : {check::noise(333), std::vector<uint8_t>(333)}) {
    std::vector<uint64_t> hashes{ContentsKey::of(bytes_of(file)).hash};
    for (size_t bit = 0; bit < 8 * file.size(); ++bit) {
      file[bit / 8] ^= 1 << bit % 8;
      hashes.push_back(ContentsKey::of(bytes_of(file)).hash);
      file[bit / 8] ^= 1 << bit % 8;
    }
    std::sort(hashes.begin(), hashes.end());
    CHECK(std::adjacent_find(hashes.begin(), hashes.end()) == hashes.end());
  }
}

TEST(threads_fill_one_index) {
  JpegIndex index(1 << 20);
  std::vector<std::thread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 2000; ++i) {
        const int number = (i + 500 * t) % 2000;
        const ContentsKey file{uint64_t(number), 1};
        EntryPoints points;
        if (!index.find(file, points)) index.add(file, {{number, 1, {}}});
        CHECK(index.find(file, points) && points.size() == 1 && points[0].bit == number);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(index.usage().files >= 2000);
}
