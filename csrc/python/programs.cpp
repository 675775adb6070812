// Programs from Python, and their plans back as arrays.
#include <algorithm>

#include "python/bindings.h"
#include "render/render.h"

namespace fastload {
namespace {

Levels levels_of(py::handle object) {
  Levels levels;
  if (object.is_none()) return levels;
  const auto table = field<std::string>(object, "table");
  levels.element_bytes = static_cast<int>(table.size() / (3 * 256));
  const int bytes = levels.element_bytes;
  if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8) {
    throw py::value_error("a table holds 3 x 256 elements of 1, 2, 4 or 8 bytes");
  }
  levels.table.assign(table.begin(), table.end());
  using Triple = std::array<float, 3>;
  levels.mean = field<Triple>(object, "mean");
  levels.deviation = field<Triple>(object, "deviation");
  levels.scale = field<Triple>(object, "scale");
  levels.bias = field<Triple>(object, "bias");
  return levels;
}

std::shared_ptr<Program> make_program(const py::sequence& operations, py::handle levels,
                                      int channels, bool channels_last, double reduction_margin,
                                      int tile_quality, bool reads_once) {
  if (channels != 1 && channels != 3) throw py::value_error("an image has 1 or 3 channels");
  const Kernels& kernels = chosen_kernels();
  return std::make_shared<Program>(
      Program{operations_of(operations), kernels,
              Writer(kernels, levels_of(levels), channels_last, channels), reduction_margin,
              tile_quality, reads_once});
}

// One step of one image, as a row of a NumPy record array. Pairs are (y, x).
struct StepRecord {
  int32_t kind;
  int32_t in_size[2], out_size[2], origin[2], flip[2];
  int32_t gives_at[2], gives_size[2], needs_at[2], needs_size[2];
  int32_t adjustment, erased_at[2], erased_size[2];
  double box_at[2], box_size[2], amount, matrix[9];
};

StepRecord record_of(const Step& step) {
  const Window &gives = step.gives, &needs = step.needs;
  StepRecord record{static_cast<int32_t>(step.kind),
                    {step.in.height, step.in.width},
                    {step.out.height, step.out.width},
                    {step.top, step.left},
                    {step.flip_y, step.flip_x},
                    {gives.y.begin, gives.x.begin},
                    {gives.y.count, gives.x.count},
                    {needs.y.begin, needs.x.begin},
                    {needs.y.count, needs.x.count},
                    static_cast<int32_t>(step.adjustment),
                    {step.box.y.begin, step.box.x.begin},
                    {step.box.y.count, step.box.x.count},
                    {step.vertical.offset, step.horizontal.offset},
                    {step.vertical.extent, step.horizontal.extent},
                    step.amount,
                    {}};
  std::copy(step.matrix.begin(), step.matrix.end(), record.matrix);
  return record;
}

py::tuple make_plans(const Program& program, const std::optional<py::list>& params,
                     const Array<int32_t>& sizes, const Array<int32_t>& stored_sizes) {
  const py::ssize_t count = sizes.shape(0);
  Array<bool> fits(count);
  std::vector<StepRecord> records;
  py::ssize_t drawn = 0;
  Plan plan;
  for (py::ssize_t i = 0; i < count; ++i) {
    const Size size{sizes.at(i, 1), sizes.at(i, 0)};
    const Size stored{stored_sizes.at(i, 1), stored_sizes.at(i, 0)};
    fits.mutable_at(i) = false;
    if (std::min({size.width, size.height, stored.width, stored.height}) <= 0) continue;
    try {
      make_plan({}, program.operations, params ? bytes_of((*params)[i]) : Bytes{}, size, plan);
      read_copy(plan, size, stored);
    } catch (const Unfit&) {
      continue;
    }
    if (drawn && records.size() != drawn * plan.steps.size()) {
      throw py::value_error("these plans differ in length, so they must be made one at a time");
    }
    for (const Step& step : plan.steps) records.push_back(record_of(step));
    fits.mutable_at(i) = true;
    ++drawn;
  }
  const py::ssize_t steps = drawn ? static_cast<py::ssize_t>(records.size()) / drawn : 0;
  return py::make_tuple(py::array_t<StepRecord>({drawn, steps}, records.data()), fits);
}

Array<int> nearest_inputs(int filter, int in, int out) {
  if (in <= 0 || out <= 0) throw py::value_error("sizes must be positive");
  std::vector<int> sources;
  nearest_sources(Stretch::whole(in, out), static_cast<Filter>(filter), {0, out}, sources);
  return Array<int>(sources.size(), sources.data());
}

}  // namespace

void bind_programs(py::module_& module) {
  PYBIND11_NUMPY_DTYPE(StepRecord, kind, in_size, out_size, origin, flip, gives_at, gives_size,
                       needs_at, needs_size, adjustment, erased_at, erased_size, box_at, box_size,
                       amount, matrix);
  py::class_<Program, std::shared_ptr<Program>>(module, "Program")
      .def(py::init(&make_program), py::arg("operations"), py::arg("levels"), py::kw_only(),
           py::arg("channels"), py::arg("channels_last"), py::arg("reduction_margin"),
           py::arg("tile_quality") = 0, py::arg("reads_once") = false);
  module.def("plans", &make_plans);
  module.def("nearest_inputs", &nearest_inputs);
}

}  // namespace fastload
