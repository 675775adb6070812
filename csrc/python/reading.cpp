// The reading stage, and the jobs that only touch files.
#include "jobs/storage.h"
#include "python/handles.h"
#include "read/file_job.h"
#include "read/open_job.h"

namespace fastload {
namespace {

using FileHandle = JobHandle<FileJob>;
using OpenHandle = JobHandle<OpenJob>;
using ReadersHandle = ProcessOwned<Readers>;

std::vector<std::string> paths_of(const py::list& files) {
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const py::handle file : files) __builtin_prefetch(file.ptr());
  for (const py::handle file : files) paths.push_back(path_of(file));
  return paths;
}

Array<int64_t> as_rows(const std::vector<Fingerprint>& found) {
  return Array<int64_t>({found.size(), sizeof(Fingerprint) / sizeof(int64_t)},
                        reinterpret_cast<const int64_t*>(found.data()));
}

std::unique_ptr<FileHandle> start_files(ReadersHandle* readers, const py::object& request,
                                        std::shared_ptr<FileBuffers> buffers,
                                        const py::object& held_files) {
  std::vector<FileJob::File> files;
  for (Sample& sample : work_of(request, {}, 0, nullptr).samples) {
    files.push_back({sample.record, std::move(sample.path)});
  }
  Held held;
  if (!held_files.is_none()) {
    const auto records =
        held_files.attr("records").cast<py::array_t<int32_t, py::array::c_style>>();
    const auto parts = request.attr("transform_numbers")().cast<Array<int32_t>>();
    held = {&held_files.attr("fingerprints").cast<TableHandle&>().table, records.data(),
            size_t(records.shape(1)),
            field<std::shared_ptr<Notifications>>(held_files, "notifications")};
    for (size_t i = 0; i < files.size(); ++i) files[i].part = parts.at(i);
  }
  auto job = std::make_shared<FileJob>(std::move(files), std::move(buffers),
                                       readers ? readers->get() : nullptr, std::move(held));
  const py::tuple borrowed = py::make_tuple(request, held_files);
  if (!readers) return std::make_unique<FileHandle>(nullptr, std::move(job), borrowed);
  readers->get()->submit(job);
  return std::make_unique<FileHandle>(std::move(job), borrowed);
}

template <typename T>
std::vector<T> column(FileHandle& handle, T FileJob::File::* member) {
  std::vector<T> values;
  for (const FileJob::File& file : handle.get()->files()) values.push_back(file.*member);
  return values;
}

// `run` files go to a thread at a time.
Array<int64_t> fingerprints(PoolHandle* pool, const py::list& files, size_t run) {
  JobHandle<StatJob> job(pool, std::make_shared<StatJob>(paths_of(files), run));
  if (!job.wait()) throw std::runtime_error("the pool is closed");
  return as_rows(job.get()->fingerprints());
}

}  // namespace

void bind_reading(py::module_& module) {
  py::class_<Latency, std::shared_ptr<Latency>>(module, "Latency")
      .def(py::init())
      .def_readonly_static("SLOW_SECONDS", &Latency::kSlowSeconds)
      .def("note", &Latency::note)
      .def("reset", &Latency::reset)
      .def_property_readonly("seconds", &Latency::seconds)
      .def_property_readonly("is_slow", &Latency::is_slow);
  py::class_<ReadersHandle>(module, "Readers")
      .def(
          py::init([](PoolHandle& decoders, std::shared_ptr<Latency> latency, int least, int most) {
            return std::make_unique<ReadersHandle>(
                std::make_shared<Readers>(decoders.get(), std::move(latency), least, most));
          }))
      .def_property_readonly("depth", [](ReadersHandle& readers) { return readers.get()->depth(); })
      .def("close", [](ReadersHandle& readers) {
        if (!readers.inherited()) without_gil([&] { readers.get()->close(); });
      });
  py::class_<FileBuffers, std::shared_ptr<FileBuffers>>(module, "FileBuffers")
      .def(py::init())
      .def("set_budget", &FileBuffers::set_budget)
      .def("mean_size", &FileBuffers::mean_size);
  py::class_<Notifications, std::shared_ptr<Notifications>>(module, "Notifications")
      .def(py::init())
      .def("changes", &Notifications::changes)
      .def("check_folders", &Notifications::check_folders);
  py::class_<FileHandle>(module, "FileJob")
      .def(py::init(&start_files))
      .def("wait", &FileHandle::wait)
      .def("settles_within", &FileHandle::settles_within)
      .def("seconds", [](FileHandle& handle) { return handle.get()->seconds(); })
      .def("fingerprints",
           [](FileHandle& handle) { return as_rows(column(handle, &FileJob::File::fingerprint)); })
      .def("keys", [](FileHandle& handle) { return as_array(column(handle, &FileJob::File::key)); })
      .def("watched",
           [](FileHandle& handle) { return as_array(column(handle, &FileJob::File::is_watched)); })
      .def("records", [](FileHandle& handle) { return as_array(handle.get()->records()); });
  py::class_<OpenHandle>(module, "OpenJob")
      .def(py::init([](PoolHandle& pool, const py::list& files) {
        return std::make_unique<OpenHandle>(&pool, std::make_shared<OpenJob>(paths_of(files)));
      }))
      .def("has_within",
           [](OpenHandle& handle, size_t index, double seconds) {
             bool has = handle.get()->has_within(index, 0);
             if (!has) without_gil([&] { has = handle.get()->has_within(index, seconds); });
             return has;
           })
      .def("take", [](OpenHandle& handle, size_t index) { return handle.get()->take(index); });
  module.def("stat_ahead", [](PoolHandle& pool, const py::list& files) {
    pool.get()->submit(std::make_shared<StatJob>(paths_of(files), 1));
  });
  module.def("fingerprints", &fingerprints, py::arg("pool"), py::arg("files"),
             py::arg("run") = StatJob::kRun);
}

}  // namespace fastload
