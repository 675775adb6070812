// A batch's schedule for the GPU, from a table of its pixels.
#include "gpu/schedule.h"

#include "python/bindings.h"
#include "render/render.h"

namespace fastload {
namespace {

py::tuple make_schedule(const std::vector<std::shared_ptr<Program>>& programs,
                        const py::object& work, const Array<Pixels>& table, std::array<int, 2> size,
                        int channels, bool channels_last) {
  const auto rows = field<Array<int64_t>>(work, "rows");
  const auto parts = field<Array<int32_t>>(work.attr("sources"), "parts");
  const auto own_parts = field<std::optional<Array<int32_t>>>(work, "parts");
  std::vector<std::vector<Operation>> steps(rows.size());
  if (const auto given = field<std::optional<py::list>>(work, "steps")) {
    for (size_t i = 0; i < steps.size(); ++i) steps[i] = operations_of((*given)[i]);
  }
  std::vector<Bytes> params(rows.size());
  if (const auto given = field<std::optional<py::list>>(work, "params")) {
    for (size_t i = 0; i < params.size(); ++i) params[i] = bytes_of((*given)[i]);
  }
  if (table.size() != rows.size()) throw py::value_error("each sample needs a row of pixels");
  std::vector<const Writer*> writers;
  for (const auto& program : programs) writers.push_back(&program->writer);
  Schedule schedule({size[1], size[0]}, channels, channels_last, std::move(writers));
  std::vector<py::ssize_t> unfit;
  std::vector<Launch> launches;
  int images = 0;
  without_gil([&] {
    Plan plan;
    for (py::ssize_t i = 0; i < table.size(); ++i) {
      const Pixels& pixels = table.at(i);
      if (!pixels.size[0]) continue;
      const int compiled = programs.size() == 1 ? 0
                           : own_parts          ? own_parts->at(i)
                                                : parts.at(rows.at(i));
      const Size original{pixels.original_size[1], pixels.original_size[0]};
      try {
        make_plan(steps[i], programs.at(compiled)->operations, params[i], original, plan);
        read_copy(plan, original, {pixels.size[1], pixels.size[0]}, pixels.reduction);
      } catch (const Unfit&) {
        unfit.push_back(i);
        continue;
      }
      schedule.add(plan, pixels, compiled);
      ++images;
    }
    launches = schedule.finish();
  });
  py::list listed;
  for (const Launch& x : launches) {
    listed.append(py::make_tuple(int(x.kind), x.first, x.count, x.area, x.reads_scratch));
  }
  return py::make_tuple(as_array(std::move(schedule.words())), listed, schedule.scratch_elements(),
                        images, unfit);
}

}  // namespace

void bind_schedule(py::module_& module) {
  PYBIND11_NUMPY_DTYPE(Pixels, address, strides, original_size, size, reduction, steps_done);
  PYBIND11_NUMPY_DTYPE(Pass, source, target, source_strides, source_size, target_strides,
                       target_size, sample, line, conversion, floats, origin, box, mode, backend,
                       border, option, extras, matrix, amount, fill, zero);
  module.attr("PIXELS") = py::dtype::of<Pixels>();
  module.attr("PASS") = py::dtype::of<Pass>();
  module.def("schedule", &make_schedule);
}

}  // namespace fastload
