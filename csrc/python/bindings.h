// The parts of the extension module. fastload/_core.pyi documents what they define.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <exception>
#include <memory>

#include "plan/operations.h"

namespace fastload {

namespace py = pybind11;

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <typename T>
T field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

// Without a copy.
template <typename T>
Array<T> as_array(std::vector<T> values) {
  auto* kept = new std::vector<T>(std::move(values));
  const py::capsule owner(kept, [](void* memory) { delete static_cast<decltype(kept)>(memory); });
  return Array<T>(kept->size(), kept->data(), owner);
}

// Empty for something that is no path. Opening it then fails, here and with Python's own error.
inline std::string path_of(py::handle object) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), &encoded)) {
    return py::reinterpret_steal<py::bytes>(encoded);
  }
  PyErr_Clear();
  return {};
}

// They last as long as the object.
inline Bytes bytes_of(py::handle object) {
  char* data;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(object.ptr(), &data, &size)) throw py::error_already_set();
  return {reinterpret_cast<const uint8_t*>(data), static_cast<size_t>(size)};
}

std::vector<Operation> operations_of(py::handle operations);
void bind_cache(py::module_& module);
void bind_programs(py::module_& module);
void bind_draws(py::module_& module);
void bind_decoding(py::module_& module);
void bind_jobs(py::module_& module);
void bind_reading(py::module_& module);
void bind_schedule(py::module_& module);
void bind_tracing(py::module_& module);
void bind_calls(py::module_& module);
void bind_lazy_array(py::module_& module);

// Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which
// aborts the process inside pybind11's guard. Here such a thread sleeps until the process is gone.
template <typename Work>
void without_gil(Work work) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
  if (error) std::rethrow_exception(error);
}

// An object that threads share. A forked child has none of those threads, and perhaps a lock that
// one of them held, so there the object is never touched again.
template <typename T>
class ProcessOwned {
 public:
  explicit ProcessOwned(std::shared_ptr<T> object) : object_(std::move(object)) {}
  ProcessOwned(const ProcessOwned&) = delete;
  ~ProcessOwned() {
    if (inherited()) new std::shared_ptr<T>(std::move(object_));
  }

  bool inherited() const { return getpid() != owner_; }
  const std::shared_ptr<T>& get() const { return object_; }

 private:
  std::shared_ptr<T> object_;
  pid_t owner_ = getpid();
};

}  // namespace fastload
