// The pool and its jobs. The pool's threads never see a Python object: a handle owns those, and
// cancels its job before it lets them go.
#include "../jobs.h"

#include "bindings.h"

namespace fastload {
namespace {

struct PoolHandle : ProcessOwned<Pool> {
  explicit PoolHandle(int threads) : ProcessOwned(std::make_shared<Pool>(threads)) {}
};

template <typename T>
class JobHandle : public ProcessOwned<T> {
 public:
  JobHandle(PoolHandle& pool, std::shared_ptr<T> job, py::object borrowed = {})
      : ProcessOwned<T>(job), borrowed_(std::move(borrowed)) {
    pool.get()->submit(std::move(job));
  }
  ~JobHandle() {
    if (!this->inherited()) this->get()->cancel();
  }

  bool wait() {
    bool finished = false;
    without_gil([&] { finished = this->get()->wait(); });
    return finished;
  }

 private:
  py::object borrowed_;
};

using RenderHandle = JobHandle<RenderJob>;
using ReadHandle = JobHandle<ReadJob>;

// Empty for something that is no path. Opening it then fails, here and with Python's own error.
std::string path_of(py::handle object) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), &encoded)) {
    return py::reinterpret_steal<py::bytes>(encoded);
  }
  PyErr_Clear();
  return {};
}

std::unique_ptr<RenderHandle> start_render(PoolHandle& pool, const py::list& files,
                                           const std::vector<std::shared_ptr<Program>>& programs,
                                           const Array<int32_t>& parts, uint64_t key,
                                           const Array<uint64_t>& positions, int64_t max_pixels,
                                           std::optional<py::array> out) {
  std::vector<Sample> samples(files.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    samples[i].path = path_of(files[i]);
    samples[i].program = programs.at(parts.at(i));
    samples[i].position = positions.at(i);
  }
  Batch batch;
  if (out && !samples.empty()) {
    if (!(out->flags() & py::array::c_style)) throw py::value_error("out must be contiguous");
    batch = {static_cast<uint8_t*>(out->mutable_data()), out->nbytes() / samples.size()};
  }
  return std::make_unique<RenderHandle>(
      pool, std::make_shared<RenderJob>(std::move(samples), key, max_pixels, batch),
      out ? py::object(*out) : py::object());
}

std::vector<size_t> samples_with(RenderHandle& handle, Outcome outcome) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < handle.get()->count(); ++i) {
    if (handle.get()->sample(i).outcome == outcome) indices.push_back(i);
  }
  return indices;
}

void render_pixels(RenderHandle& handle, size_t index, const py::bytes& rgb, int height,
                   int width) {
  const std::string_view pixels = rgb;
  const Size size{width, height};
  if (width <= 0 || height <= 0 || pixels.size() != static_cast<size_t>(3 * size.area())) {
    throw py::value_error("the pixels do not match the size");
  }
  const auto* data = reinterpret_cast<const uint8_t*>(pixels.data());
  without_gil([&] { handle.get()->render_pixels(index, data, size); });
}

py::tuple take(RenderHandle& handle, size_t index) {
  Sample& sample = handle.get()->sample(index);
  if (!sample.own_pixels) throw py::value_error("the sample has no pixels of its own");
  uint8_t* pixels = sample.own_pixels.release();
  const py::capsule owner(pixels, [](void* memory) { delete[] static_cast<uint8_t*>(memory); });
  return py::make_tuple(Array<uint8_t>(sample.program->writer.bytes(sample.size), pixels, owner),
                        sample.size.height, sample.size.width);
}

std::unique_ptr<ReadHandle> start_read(PoolHandle& pool, const py::list& files,
                                       int64_t max_pixels) {
  std::vector<std::string> paths;
  for (const py::handle file : files) paths.push_back(path_of(file));
  return std::make_unique<ReadHandle>(pool, std::make_shared<ReadJob>(paths, max_pixels));
}

Array<int32_t> sizes(ReadHandle& handle) {
  const ReadJob& job = *handle.get();
  Array<int32_t> result({job.count(), size_t{2}});
  for (size_t i = 0; i < job.count(); ++i) {
    result.mutable_at(i, 0) = job.file(i).size.height;
    result.mutable_at(i, 1) = job.file(i).size.width;
  }
  return result;
}

Array<uint8_t> contents(const py::object& self, size_t index) {
  const Bytes bytes = self.cast<ReadHandle&>().get()->file(index).contents;
  return Array<uint8_t>(bytes.size, bytes.data, self);
}

}  // namespace

void bind_jobs(py::module_& module) {
  py::class_<PoolHandle>(module, "Pool").def(py::init<int>()).def("close", [](PoolHandle& pool) {
    if (!pool.inherited()) without_gil([&] { pool.get()->close(); });
  });
  py::class_<RenderHandle>(module, "RenderJob")
      .def(py::init(&start_render))
      .def("wait", &RenderHandle::wait)
      .def("undecoded", [](RenderHandle& job) { return samples_with(job, Outcome::kNeedsPillow); })
      .def("unfit", [](RenderHandle& job) { return samples_with(job, Outcome::kUnfit); })
      .def("render_pixels", &render_pixels)
      .def("take", &take);
  py::class_<ReadHandle>(module, "ReadJob")
      .def(py::init(&start_read))
      .def("wait", &ReadHandle::wait)
      .def("sizes", &sizes)
      .def("contents", &contents);
}

}  // namespace fastload
