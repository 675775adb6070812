// JPEGs to test on, and what a plain full decode gives for them.
#pragma once

#include <csetjmp>
#include <cstdio>
// After <cstdio>, which it needs.
#include <jpeglib.h>

#include "check.h"
#include "jpeg/header.h"

inline fastload::Span some_of(int length) {
  const int begin = check::between(0, length - 1);
  return {begin, check::between(1, length - begin)};
}

inline fastload::Bytes bytes_of(const std::vector<uint8_t>& file) {
  return {file.data(), file.size()};
}

// Patches of flat colour, slopes and noise, so that blocks take anything from a few bits to many.
inline std::vector<uint8_t> some_picture(fastload::Size size) {
  std::vector<uint8_t> rgb = check::noise(3 * size.area());
  const std::vector<uint8_t> patches = check::noise(256);
  const int side = check::between(5, 200), calm = check::between(0, 6);
  for (size_t i = 0; i < rgb.size(); ++i) {
    const int x = i / 3 % size.width, y = i / 3 / size.width;
    const uint8_t patch = patches[(x / side + y / side * 17) % 256];
    const int slope = patch & 16 ? x + y : 0;
    rgb[i] = patch * (1 + i % 3) + slope + (rgb[i] >> (patch % 4 + calm));
  }
  return rgb;
}

// Each band's bits in order, with the DCs of the components together or apart.
inline std::vector<jpeg_scan_info> some_script(int components) {
  std::vector<jpeg_scan_info> scans;
  const auto add = [&](jpeg_scan_info scan) {
    for (scan.Al = check::between(0, 2); scan.Al >= 0; scan.Ah = scan.Al--) scans.push_back(scan);
  };
  const int together = check::between(1, components);  // The last so many.
  for (int c = 0; c < components - together; ++c) add({1, {c}, 0, 0});
  add({together, {components - together, components - together + 1, 2}, 0, 0});
  for (int c = 0; c < components; ++c) {
    for (int first = 1, last; first < 64; first = last + 1) {
      last = check::between(0, 1) ? 63 : check::between(first, 63);
      add({1, {c}, first, last});
    }
  }
  return scans;
}

inline std::vector<uint8_t> random_jpeg(fastload::Size size,
                                        bool progressive = !check::between(0, 3)) {
  using check::between;
  jpeg_compress_struct info;
  jpeg_error_mgr errors;
  info.err = jpeg_std_error(&errors);
  errors.output_message = [](j_common_ptr) {};
  jpeg_create_compress(&info);
  unsigned char* memory = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&info, &memory, &length);
  info.image_width = size.width;
  info.image_height = size.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  if (!between(0, 5)) jpeg_set_colorspace(&info, JCS_GRAYSCALE);
  jpeg_set_quality(&info, between(0, 1) ? between(1, 100) : between(85, 100), between(0, 1));
  info.optimize_coding = between(0, 1);
  info.comp_info[0].h_samp_factor = between(1, 2);
  info.comp_info[0].v_samp_factor = between(1, info.comp_info[0].h_samp_factor);
  info.restart_interval = between(0, 2) ? 0 : between(1, between(0, 1) ? 5 : 200);
  const std::vector<jpeg_scan_info> script = some_script(info.num_components);
  if (progressive) jpeg_simple_progression(&info);
  if (progressive && between(0, 1)) {
    info.scan_info = script.data();
    info.num_scans = script.size();
  }
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> rgb = some_picture(size);
  for (int y = 0; y < size.height; ++y) {
    JSAMPROW row = &rgb[size_t{3} * size.width * y];
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::vector<uint8_t> file(memory, memory + length);
  std::free(memory);
  return file;
}

// As Pillow does it, which takes no notice of warnings. Empty after an error.
inline std::vector<uint8_t> decode_whole(const std::vector<uint8_t>& file, int reduction = 1) {
  jpeg_decompress_struct info;
  jpeg_error_mgr errors;
  static thread_local std::jmp_buf escape;
  static thread_local std::vector<uint8_t> rgb;
  info.err = jpeg_std_error(&errors);
  errors.output_message = [](j_common_ptr) {};
  errors.error_exit = [](j_common_ptr) { std::longjmp(escape, 1); };
  jpeg_create_decompress(&info);
  if (setjmp(escape)) {
    rgb.clear();
  } else {
    jpeg_mem_src(&info, file.data(), file.size());
    jpeg_read_header(&info, TRUE);
    info.out_color_space = JCS_RGB;
    info.scale_denom = reduction;
    jpeg_start_decompress(&info);
    rgb.resize(size_t{3} * info.output_width * info.output_height);
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = &rgb[size_t{3} * info.output_width * info.output_scanline];
      jpeg_read_scanlines(&info, &row, 1);
    }
    jpeg_finish_decompress(&info);
  }
  jpeg_destroy_decompress(&info);
  return rgb;
}

inline std::optional<fastload::JpegHeader> header_of(fastload::Bytes file) {
  bool cut_short;
  return read_jpeg_header(file, cut_short);
}

// Reads the window in strips of any height, and checks it against a whole image of packed RGB.
inline void check_window(fastload::RowReader& reader, fastload::Window window,
                         const std::vector<uint8_t>& whole, int width) {
  for (int y = window.y.begin; y < window.y.end();) {
    fastload::Scratch scratch;
    const fastload::Image rows = reader.read(check::between(1, window.y.end() - y), scratch);
    CHECK(rows.size.width == window.x.count);
    for (int row = 0; row < rows.size.height; ++row, ++y) {
      CHECK(size_t{3} * (y + 1) * width <= whole.size());
      const uint8_t *wanted = &whole[3 * (y * width + window.x.begin)], *pixel = rows.row(row);
      for (int x = 0; x < window.x.count; ++x, wanted += 3, pixel += fastload::kLanes) {
        CHECK(wanted[0] == pixel[0] && wanted[1] == pixel[1] && wanted[2] == pixel[2]);
      }
    }
  }
}
