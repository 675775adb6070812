#include <cstring>

#include "gpu/schedule.h"
#include "plans.h"

namespace {

// Whether every element of three channels with these strides lies in [0, elements).
bool inside(int64_t offset, const int32_t (&strides)[3], const int32_t (&size)[2],
            int64_t elements) {
  const int64_t spans[] = {int64_t{strides[0]} * (size[0] - 1), int64_t{strides[1]} * (size[1] - 1),
                           int64_t{strides[2]} * 2};
  int64_t low = offset, high = offset;
  for (const int64_t span : spans) (span < 0 ? low : high) += span;
  return low >= 0 && high < elements;
}

}  // namespace

// The kernels trust the table, and nothing on a GPU would catch an overrun.
TEST(every_pass_stays_inside_its_window_the_scratch_memory_and_the_batch) {
  constexpr int kImages = 2;
  for_many_plans([](const Plan& plan, const std::vector<uint8_t>&, Size) {
    const auto [x, y] = plan.window;
    const Pixels pixels{-3 * (int64_t{y.begin} * x.count + x.begin), {3 * x.count, 3, 1}};
    const Writer writer(portable_kernels(), {}, false);
    Schedule schedule(plan.size, 3, between(0, 1), {&writer});
    for (int i = 0; i < kImages; ++i) schedule.add(plan, pixels, 0);
    int last_passes = 0;
    for (const Launch& launch : schedule.finish()) {
      std::vector<Pass> passes(launch.count);
      std::memcpy(passes.data(), &schedule.words()[launch.first], launch.count * sizeof(Pass));
      const int64_t scratch = schedule.scratch_elements();
      for (const Pass& pass : passes) {
        CHECK(inside(pass.source, pass.source_strides, pass.source_size,
                     launch.reads_scratch ? scratch : 3 * plan.window.size().area()));
        CHECK(inside(pass.target, pass.target_strides, pass.target_size,
                     pass.line < 0 ? scratch : kImages * 3 * plan.size.area()));
        CHECK(int64_t{pass.target_size[0]} * pass.target_size[1] <= launch.area);
        last_passes += pass.line >= 0 && launch.kind != PassKind::kSurvey &&
                       pass.conversion != int(Conversion::kNone);
      }
    }
    CHECK(last_passes == kImages);
  });
}
