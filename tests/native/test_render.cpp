#include <algorithm>
#include <cmath>

#include "plans.h"
#include "render/render.h"
#include "source/record.h"

namespace {

Levels normalising() {
  Levels levels{sizeof(float), {}, {0.4f, 0.5f, 0.6f}, {0.2f, 0.3f, 0.25f}};
  levels.table.resize(3 * 256 * sizeof(float));
  for (int i = 0; i < 3 * 256; ++i) {
    const float value = (i % 256 / 255.0f - levels.mean[i / 256]) / levels.deviation[i / 256];
    std::memcpy(&levels.table[i * sizeof value], &value, sizeof value);
  }
  return levels;
}

// Gives pixels as planes too, as the JPEG decoder does.
class PlaneReader : public PixelReader {
 public:
  PlaneReader(const Kernels& kernels, const Record& record, Window window, int planes)
      : PixelReader(kernels, record, window), planes_(planes) {}
  bool has_planes() const override { return planes_; }
  Planes read_planes(int count, Scratch& scratch) override {
    const Image rows = read(count, pixels_);
    const Planes planes = scratch.planes(rows.size, planes_);
    for (int y = 0; y < count; ++y) {
      for (int x = 0; x < rows.size.width; ++x) {
        for (int c = 0; c < planes_; ++c) planes.row(c, y)[x] = rows.row(y)[x * kLanes + c];
      }
    }
    return planes;
  }

 private:
  int planes_;
  Scratch pixels_;
};

// Fresh and exactly sized memory each time, so that AddressSanitizer sees any overrun.
std::vector<uint8_t> run(const Plan& plan, const std::vector<uint8_t>& rgb, int width,
                         const Kernels& kernels, const Levels& levels = {},
                         bool channels_last = true, int planes = 0) {
  const Program program{{}, kernels, Writer(kernels, levels, channels_last)};
  std::vector<uint8_t> out(program.writer.bytes(plan.size));
  const Size size{width, static_cast<int>(rgb.size() / 3 / width)};
  PlaneReader source(kernels, packed_pixels(rgb.data(), size, size), plan.window, planes);
  Renderer().render(program, plan, source, {between(0, 1) == 1, {rgb.data(), rgb.size()}},
                    out.data());
  return out;
}

const Kernels& fastest() { return *usable_kernels().back(); }

}  // namespace

TEST(vector_and_portable_kernels_give_the_same_bits) {
  for_many_plans([](const Plan& plan, const std::vector<uint8_t>& rgb, Size size) {
    const Levels levels = between(0, 1) ? normalising() : Levels{};
    const bool last = between(0, 1);
    const auto expected = run(plan, rgb, size.width, portable_kernels(), levels, last);
    for (const Kernels* kernels : usable_kernels()) {
      if (kernels == &portable_kernels()) continue;
      CHECK(run(plan, rgb, size.width, *kernels, levels, last, 3 * between(0, 1)) == expected);
    }
  });
}

TEST(planes_resize_to_the_bits_that_pixels_do) {
  for (int round = 0; round < 500; ++round) {
    const Size size{between(1, 300), between(1, 40)}, out{between(1, 150), between(1, 40)};
    Resampler resampler{static_cast<Filter>(int(Filter::kBilinear) + round % 3), round % 5 > 0};
    resampler.on_pillow = round % 2;
    Plan plan;
    draw_plan({random_crop(out, resampler, 10, 0.3), random_flip()}, round, size, plan);
    const int planes = between(0, 3) ? 3 : 1;
    std::vector<uint8_t> rgb = check::noise(3 * size.area());
    for (size_t i = 0; planes == 1 && i < rgb.size(); ++i) rgb[i] = rgb[i - i % 3];
    const Levels levels = between(0, 1) ? normalising() : Levels{};
    const bool last = !between(0, 3);
    const auto expected = run(plan, rgb, size.width, portable_kernels(), levels, last);
    for (const Kernels* kernels : usable_kernels()) {
      CHECK(run(plan, rgb, size.width, *kernels, levels, last, planes) == expected);
    }
  }
}

TEST(split_weights_give_the_sums_of_whole_ones) {
  for (int round = 0; round < 200; ++round) {
    const int length = between(1, round % 4 ? 90 : 3000), outputs = between(1, round % 4 ? 90 : 4);
    Resampler resampler{static_cast<Filter>(int(Filter::kBilinear) + round % 3)};
    resampler.on_pillow = true;
    Taps taps;
    FixedTaps fixed;
    const Stretch stretch = Stretch::whole(length, outputs);
    make_fixed_taps(stretch, resampler, {0, outputs}, taps, fixed);
    std::vector<uint8_t> rgb = check::noise(3 * length), expected(3 * outputs);
    for (uint8_t& level : rgb) level = round % 2 ? level : level / 64 ? 255 : 0;
    for (int i = 0; i < 3 * outputs; ++i) {
      int64_t sum = 1 << (FixedTaps::kPrecision - 1);
      for (int k = 0; k < taps.count; ++k) {
        const int input = fixed.first[i / 3] + k;
        sum += int64_t{fixed.weights[i / 3 * fixed.count + k]} * rgb[3 * input + i % 3];
      }
      expected[i] = std::clamp<int64_t>(sum >> FixedTaps::kPrecision, 0, 255);
    }
    // The same levels as one row and as one column.
    Plan row, column;
    draw_plan({Resize{{outputs, 1}, 0, 0, resampler}}, 0, {length, 1}, row);
    draw_plan({Resize{{1, outputs}, 0, 0, resampler}}, 0, {1, length}, column);
    for (const Kernels* kernels : usable_kernels()) {
      for (const int planes : {0, 3}) {
        CHECK(run(row, rgb, length, *kernels, {}, true, planes) == expected);
        CHECK(run(column, rgb, 1, *kernels, {}, true, planes) == expected);
      }
    }
  }
}

TEST(augmentations_of_floats_stay_in_range_and_inside_their_memory) {
  for (uint64_t position = 0; position < 1500; ++position) {
    const Size size = some_size();
    Plan plan;
    try {
      draw_plan(
          {some_augmentation(true), random_flip(), some_augmentation(true), CenterCrop{{9, 5}, {}}},
          position, size, plan);
    } catch (const Unfit&) {
      continue;
    }
    const auto out = run(plan, check::noise(3 * size.area()), size.width, fastest(), normalising());
    std::vector<float> values(out.size() / sizeof(float));
    std::memcpy(values.data(), out.data(), out.size());
    CHECK(std::all_of(values.begin(), values.end(), [](float x) { return x > -3 && x < 256; }));
  }
}

TEST(computing_only_the_needed_windows_equals_computing_every_step_whole) {
  for_many_plans([](const Plan& plan, const std::vector<uint8_t>& rgb, Size size) {
    std::vector<uint8_t> image = rgb;
    for (Step step : plan.steps) {
      step.gives = Window::all(step.out);
      step.needs = Window::all(step.in);
      if (step.kind == StepKind::kCrop) {
        step.needs = {{step.left, step.out.width}, {step.top, step.out.height}};
      } else if (step.kind == StepKind::kResize) {
        step.needs = {resize_inputs(step.horizontal, step.resampler, step.gives.x),
                      resize_inputs(step.vertical, step.resampler, step.gives.y)};
      }
      image = run({{step}, step.out, step.needs}, image, step.in.width, portable_kernels());
    }
    CHECK(run(plan, rgb, size.width, fastest()) == image);
  });
}

TEST(a_flat_image_stays_flat_at_any_scale) {
  for (int round = 0; round < 300; ++round) {
    const Size size{between(1, 2000), between(1, 60)};
    Plan plan;
    draw_plan({Resize{some_size(), 0, 0, some_resampler()}}, 0, size, plan);
    const uint8_t level = between(0, 1) ? 255 : between(0, 255);
    const auto out = run(plan, std::vector<uint8_t>(3 * size.area(), level), size.width, fastest());
    CHECK(std::all_of(out.begin(), out.end(), [&](uint8_t value) { return value == level; }));
  }
}

TEST(a_plan_for_a_rescaled_copy_stays_inside_the_copy) {
  int rescaled = 0;
  for_many_plans([&](Plan plan, const std::vector<uint8_t>&, Size size) {
    const Size copy = some_size(), result = plan.size;
    try {
      read_copy(plan, size, copy);
    } catch (const Unfit&) {
      return;
    }
    CHECK(plan.window.x.begin >= 0 && plan.window.x.end() <= copy.width);
    CHECK(plan.window.y.begin >= 0 && plan.window.y.end() <= copy.height);
    const auto out = run(plan, check::noise(3 * copy.area()), copy.width, fastest());
    CHECK(out.size() == static_cast<size_t>(3 * result.area()));
    ++rescaled;
  });
  CHECK(rescaled > 300);
}

TEST(floats_give_what_bytes_give_but_for_rounding) {
  for (int round = 0; round < 300; ++round) {
    const Size size = some_size(), out = some_size();
    const std::vector<uint8_t> rgb = check::noise(3 * size.area());
    const auto resized = [&](Arithmetic arithmetic, const Levels& levels) {
      Plan plan;
      const Resize resize{out, 0, 0, {Filter::kBilinear, true, arithmetic}};
      draw_plan({random_flip(), resize, random_flip()}, round, size, plan);
      return run(plan, rgb, size.width, fastest(), levels, round % 2);
    };
    if (size == out) continue;
    const auto bytes = resized(Arithmetic::kBytes, {});
    const auto floats = resized(Arithmetic::kFloats, normalising());
    for (size_t i = 0; i < bytes.size(); ++i) {
      float level;
      std::memcpy(&level, &floats[i * sizeof level], sizeof level);
      CHECK(std::abs(level - bytes[i]) < 1.05);
    }
  }
}
