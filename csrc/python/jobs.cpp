// The pool and its jobs. The pool's threads never see a Python object.
#include "jobs/jobs.h"

#include <unordered_map>
#include <utility>

#include "jobs/storage.h"
#include "jobs/window_job.h"
#include "jpeg/tiles.h"
#include "python/handles.h"
#include "source/mapping.h"

namespace fastload {
namespace {

using RenderHandle = JobHandle<RenderJob>;
using WindowHandle = JobHandle<WindowJob>;
using ReadHandle = JobHandle<ReadJob>;

Batch equal_places(py::array out, size_t count) {
  if (!(out.flags() & py::array::c_style)) throw py::value_error("out must be contiguous");
  return {static_cast<uint8_t*>(out.mutable_data()), out.nbytes() / std::max<size_t>(count, 1)};
}

// Each field has an array of its own, which its outputs fill in order.
void place_in_fields(const py::object& request, const py::tuple& out, Work& work) {
  const auto fields = field<std::optional<Array<int32_t>>>(request, "fields");
  const auto lengths = out[1].cast<Array<int64_t>>();
  std::vector<Batch> rest;
  for (const py::handle array : out[0]) rest.push_back(equal_places(array.cast<py::array>(), 1));
  for (size_t i = 0; i < work.samples.size(); ++i) {
    auto& [data, room] = rest.at(fields ? fields->at(i) : 0);
    const size_t length = lengths.at(i);
    if (length > room) throw py::value_error("a field's array is too small");
    work.samples[i].target = {data, length};
    data += length;
    room -= length;
  }
}

std::unique_ptr<RenderHandle> start_render(PoolHandle* pool, const py::object& work,
                                           const Programs& programs, int64_t max_pixels,
                                           const py::object& out) {
  Work native = work_of(work, programs, max_pixels, pool);
  Batch batch;
  if (py::isinstance<py::tuple>(out)) {
    place_in_fields(work, out, native);
  } else if (!out.is_none()) {
    batch = equal_places(out, native.samples.size());
  }
  return std::make_unique<RenderHandle>(pool, std::make_shared<RenderJob>(std::move(native), batch),
                                        py::make_tuple(work, out));
}

using Arena = py::array_t<uint8_t, py::array::c_style>;

std::unique_ptr<WindowHandle> start_windows(PoolHandle& pool, const py::object& work,
                                            const Programs& programs, int64_t max_pixels,
                                            Arena arena) {
  auto job = std::make_shared<WindowJob>(work_of(work, programs, max_pixels, &pool),
                                         arena.mutable_data(), arena.size());
  return std::make_unique<WindowHandle>(&pool, std::move(job), py::make_tuple(work, arena));
}

void copy_windows(WindowHandle& handle, Arena arena) {
  if (size_t(arena.size()) < handle.get()->bytes()) throw py::value_error("the arena is too small");
  uint8_t* memory = arena.mutable_data();
  without_gil([&] { handle.get()->copy_to(memory); });
}

Array<Pixels> pixels_of(WindowHandle& handle) {
  Array<Pixels> table(handle.get()->count());
  for (py::ssize_t i = 0; i < table.size(); ++i) table.mutable_at(i) = handle.get()->pixels(i);
  return table;
}

template <typename Handle, Outcome kOutcome>
std::vector<size_t> samples_with(Handle& handle) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < handle.get()->count(); ++i) {
    if (handle.get()->sample(i).outcome == kOutcome) indices.push_back(i);
  }
  return indices;
}

template <typename Handle>
void render_pixels(Handle& handle, size_t index, const py::bytes& rgb, int height, int width) {
  const Bytes pixels = bytes_of(rgb);
  const Size size{width, height};
  if (width <= 0 || height <= 0 || pixels.size != static_cast<size_t>(3 * size.area())) {
    throw py::value_error("the pixels do not match the size");
  }
  without_gil([&] { handle.get()->render_pixels(index, pixels.data, size); });
}

template <typename Handle>
py::class_<Handle> bind_sample_job(py::module_& module, const char* name) {
  const auto geometry = [](Handle& handle) {
    SampleJob& job = *handle.get();
    Array<int32_t> result({size_t{5}, job.count(), size_t{2}});
    for (size_t i = 0; i < job.count(); ++i) {
      const Sample& sample = job.sample(i);
      const auto [x, y] = sample.window;
      const Size pairs[] = {sample.original,
                            sample.size,
                            {sample.left, sample.top},
                            {x.begin, y.begin},
                            sample.window.size()};
      for (int k = 0; k < 5; ++k) {
        const Size pair = sample.outcome == Outcome::kDone ? pairs[k] : Size{};
        result.mutable_at(k, i, 0) = pair.height;
        result.mutable_at(k, i, 1) = pair.width;
      }
    }
    return result;
  };
  const auto take = [](Handle& handle, size_t index) {
    return as_array(std::move(handle.get()->sample(index).contents));
  };
  const auto costs = [](Handle& handle) {
    double read = 0, decode = 0, other = 0;
    int cached = 0;
    for (size_t i = 0; i < handle.get()->count(); ++i) {
      const Sample& sample = handle.get()->sample(i);
      read += sample.read_seconds;
      decode += sample.decode_seconds;
      other += sample.other_seconds;
      cached += sample.record.is_cached();
    }
    return py::make_tuple(read, decode, other, cached);
  };
  py::class_<Handle> bound(module, name);
  return bound.def("wait", &Handle::wait)
      .def("settles_within", &Handle::settles_within)
      .def("geometry", geometry)
      .def("costs", costs)
      .def("take", take);
}

template <typename Handle>
py::class_<Handle> bind_decoding_job(py::module_& module, const char* name) {
  return bind_sample_job<Handle>(module, name)
      .def("undecoded", &samples_with<Handle, Outcome::kNeedsPillow>)
      .def("unfit", &samples_with<Handle, Outcome::kUnfit>)
      .def("damaged", &samples_with<Handle, Outcome::kDamaged>)
      .def("own_bytes", [](Handle& handle) { return handle.get()->own_bytes(); })
      .def("render_pixels", &render_pixels<Handle>);
}

}  // namespace

Work work_of(const py::object& batch, const Programs& programs, int64_t max_pixels,
             const PoolHandle* pool) {
  const py::object store = batch.attr("sources");
  const std::string folder = path_of(store.attr("folder"));
  const auto own_parts = field<std::optional<Array<int32_t>>>(batch, "parts");
  const auto steps = field<std::optional<py::list>>(batch, "steps");
  const auto files = field<py::list>(store, "files");
  const auto parts = field<Array<int32_t>>(store, "parts");
  const auto records = field<std::optional<Array<Record>>>(store, "records");
  const auto rows = field<Array<int64_t>>(batch, "rows");
  const auto params = field<std::optional<py::list>>(batch, "params");
  Work work{{programs.begin(), programs.end()},
            std::vector<Sample>(rows.size()),
            max_pixels,
            pool ? pool->gate.get() : nullptr};
  // The rows are scattered over a large table, so their cache misses are made to overlap.
  for (py::ssize_t i = 0; records && i < rows.size(); ++i) {
    __builtin_prefetch(records->data(rows.at(i)));
  }
  for (py::ssize_t i = 0; i < rows.size(); ++i) {
    Sample& sample = work.samples[i];
    const int64_t row = rows.at(i);
    if (records) sample.record = records->at(row);
    if (sample.record.kind == kFile) sample.path = path_of(files[row]);
    if (!folder.empty() && !sample.path.empty() && sample.path[0] != '/') {
      sample.path = folder + '/' + sample.path;
    }
    if (programs.empty()) continue;
    const int part = programs.size() == 1 ? 0 : own_parts ? own_parts->at(i) : parts.at(row);
    sample.program = programs.at(part).get();
    if (steps) sample.steps = operations_of((*steps)[i]);
    if (params) sample.params = bytes_of((*params)[i]);
  }
  if (!batch.attr("fields").is_none()) {
    std::unordered_map<int64_t, size_t> lasts;
    for (py::ssize_t i = 0; i < rows.size(); ++i) {
      const auto [last, is_first] = lasts.emplace(rows.at(i), i);
      work.samples[i].follows = !is_first;
      if (!is_first) work.samples[std::exchange(last->second, i)].next = i;
    }
  }
  return work;
}

void bind_jobs(py::module_& module) {
  PYBIND11_NUMPY_DTYPE(Record, address, length, checksum, original_size, size, strides, kind);
  module.attr("RECORD") = py::dtype::of<Record>();
  py::class_<PoolHandle>(module, "Pool")
      .def(py::init<int, int64_t>(), py::arg("threads"), py::arg("memory_budget") = INT64_MAX / 2)
      .def_static("for_reading",
                  [](int most) {
                    auto pool = std::make_unique<PoolHandle>(1, INT64_MAX / 2, Pool::kSmallStack);
                    pool->get()->allow(most);
                    return pool;
                  })
      .def("reserve", [](PoolHandle& pool,
                         int64_t bytes) { without_gil([&] { pool.gate.get()->enter(bytes); }); })
      .def("release", [](PoolHandle& pool, int64_t bytes) { pool.gate.get()->leave(bytes); })
      .def("close", [](PoolHandle& pool) {
        if (!pool.inherited()) without_gil([&] { pool.get()->close(); });
      });
  bind_decoding_job<RenderHandle>(module, "RenderJob").def(py::init(&start_render));
  bind_decoding_job<WindowHandle>(module, "WindowJob")
      .def(py::init(&start_windows))
      .def("bytes", [](WindowHandle& handle) { return handle.get()->bytes(); })
      .def("copy_to", &copy_windows)
      .def("pixels", &pixels_of);
  bind_sample_job<ReadHandle>(module, "ReadJob")
      .def(py::init([](PoolHandle& pool, const py::object& work, const Programs& programs,
                       int64_t max_pixels) {
        auto job = std::make_shared<ReadJob>(work_of(work, programs, max_pixels, &pool));
        return std::make_unique<ReadHandle>(&pool, std::move(job), work);
      }));

  module.def("read_ahead", [](PoolHandle& pool, const Array<Record>& records) {
    const std::vector<Record> copy(records.data(), records.data() + records.size());
    pool.get()->submit(std::make_shared<ReadAheadJob>(copy));
  });
  module.def("index_tiles", [](const py::bytes& jpeg, int height, int width) {
    try {
      return as_array(index_tiles(bytes_of(jpeg), {width, height}));
    } catch (const Damaged&) {
      throw py::value_error("the JPEG lacks a restart marker after each tile");
    }
  });
  py::class_<Mapping>(module, "Mapping")
      .def(py::init([](py::handle path, bool locks) {
        return std::make_unique<Mapping>(path_of(path), locks);
      }))
      .def_property_readonly(
          "address",
          [](const Mapping& map) { return reinterpret_cast<uint64_t>(map.bytes().data); })
      .def_property_readonly("is_lost", &Mapping::is_lost)
      .def_property_readonly("size", [](const Mapping& map) { return map.bytes().size; });
}

}  // namespace fastload
