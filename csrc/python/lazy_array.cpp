// The class of the tracer's lazy array, whose objects can turn into real arrays in place.
//
// An object has the size of an ndarray, keeps its weak references at the same offset, and like an
// ndarray is unknown to the garbage collector. A class statement cannot make such a class.
#include <cstring>

#include "python/bindings.h"
// It needs Python.h, which the bindings include.
#include <structmember.h>

namespace fastload {
namespace {

struct LazyArray {
  PyObject base;
  PyObject* state;
};

PyTypeObject* ndarray = nullptr;

PyObject*& weak_references(PyObject* object) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) +
                                       ndarray->tp_weaklistoffset);
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  if (weak_references(self)) PyObject_ClearWeakRefs(self);
  Py_XDECREF(reinterpret_cast<LazyArray*>(self)->state);
  PyObject_Free(self);
  Py_DECREF(type);
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  PyObject* real = PyObject_CallMethod(self, "__array__", nullptr);
  if (!real) return -1;
  const int status = PyObject_GetBuffer(real, view, flags);
  Py_DECREF(real);
  return status;
}

// What isinstance() goes by.
PyObject* get_class(PyObject*, void*) { return Py_NewRef(reinterpret_cast<PyObject*>(ndarray)); }

py::object lazy_array_class() {
  py::object real = py::module_::import("numpy").attr("ndarray");
  ndarray = reinterpret_cast<PyTypeObject*>(real.release().ptr());
  static PyMemberDef members[] = {
      {"_state", T_OBJECT_EX, offsetof(LazyArray, state), 0, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, ndarray->tp_weaklistoffset, READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {{"__class__", get_class, nullptr, nullptr, nullptr}, {}};
  PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(PyType_GenericNew)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                         {0, nullptr}};
  PyType_Spec spec{"numpy.ndarray", static_cast<int>(ndarray->tp_basicsize), 0, Py_TPFLAGS_DEFAULT,
                   slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(type);
}

bool can_be_moved(PyObject* array) {
  if (Py_TYPE(array) != ndarray || PyType_IS_GC(ndarray) || ndarray->tp_itemsize) return false;
  const auto start = reinterpret_cast<uintptr_t>(array);
  const auto* words = reinterpret_cast<const uintptr_t*>(array);
  const auto size = static_cast<size_t>(ndarray->tp_basicsize);
  for (size_t i = sizeof(PyObject) / sizeof *words; i < size / sizeof *words; ++i) {
    if (words[i] - start < size) return false;  // It points into the object itself.
  }
  return true;
}

void turn_into(py::handle lazy, const py::function& make_array) {
  py::object array = make_array();
  if (Py_REFCNT(array.ptr()) > 1 || weak_references(array.ptr())) array = array.attr("view")();
  PyObject* self = lazy.ptr();
  PyTypeObject* type = Py_TYPE(self);
  if (type->tp_dealloc != deallocate || !can_be_moved(array.ptr())) {
    throw py::type_error("a lazy array cannot turn into this array");
  }
  PyObject* state = reinterpret_cast<LazyArray*>(self)->state;
  PyObject* references = weak_references(self);
  PyObject* source = array.release().ptr();
  std::memcpy(self + 1, source + 1, ndarray->tp_basicsize - sizeof(PyObject));
  weak_references(self) = references;
  Py_SET_TYPE(self, ndarray);
  ndarray->tp_free(source);
  Py_DECREF(type);
  Py_XDECREF(state);
}

}  // namespace

void bind_lazy_array(py::module_& module) {
  module.def("lazy_array_class", &lazy_array_class);
  module.def("turn_into", &turn_into);
}

}  // namespace fastload
