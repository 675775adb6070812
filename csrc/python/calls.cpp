// Reports the calls that Python code is about to make, for fastload/_tracing/guard.py.
//
// From Python 3.12 on, sys.monitoring gives each call's function and first argument. Before that, a
// trace function reads them from the frame's stack, whose layout those versions no longer change.
#include <unordered_map>
#include <utility>

#include "python/bindings.h"
// They need Python.h, which the bindings include.
#include <frameobject.h>
#include <opcode.h>
#include <structmember.h>

#define FASTLOAD_HAS_MONITORING (PY_VERSION_HEX >= 0x030C0000)
#if !FASTLOAD_HAS_MONITORING && PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif

namespace fastload {
namespace {

// As guard.Watch.
enum Watch { kNothing, kNativeCalls, kEveryCall };

struct Code {
  py::object code;  // Held, or its address might pass to another.
  Watch watch;
  py::object instructions;
};

// It belongs to the process, under the GIL, and outlives the interpreter.
struct Rules {
  static constexpr size_t kMostEntries = 1 << 15;

  py::object watch_of, screen;
  std::unordered_map<PyObject*, Code> codes;
  std::unordered_map<const void*, py::object> harmless;  // With the class that a key stands for.
};
Rules& rules = *new Rules;

struct Thread {
  bool is_watching = false, is_paused = false, has_left_tracing = false;
};
thread_local Thread thread;

const Code& code_entry(PyObject* code) {
  if (const auto found = rules.codes.find(code); found != rules.codes.end()) return found->second;
  const auto held = py::reinterpret_borrow<py::object>(code);
  const auto watch = static_cast<Watch>(rules.watch_of(held).cast<int>());
  Code entry{held, watch, watch ? py::object(held.attr("co_code")) : py::none()};
  if (rules.codes.size() >= Rules::kMostEntries) std::exchange(rules.codes, {});
  return rules.codes.emplace(code, std::move(entry)).first->second;
}

// All functions with one key have one verdict, if that is "harmless".
std::pair<const void*, PyObject*> key_of(PyObject* function) {
  if (PyCFunction_Check(function)) {
    return {reinterpret_cast<PyCFunctionObject*>(function)->m_ml, nullptr};
  }
  if (Py_IS_TYPE(function, &PyMethodDescr_Type)) {
    return {reinterpret_cast<PyMethodDescrObject*>(function)->d_method, nullptr};
  }
  if (PyType_Check(function)) return {function, function};
  PyTypeObject* type = Py_TYPE(function);
  return {&type->tp_call, reinterpret_cast<PyObject*>(type)};
}

bool is_proxy(PyObject* value) {
  static PyObject* const name = PyUnicode_InternFromString("_proxy_kind");
  return _PyType_Lookup(Py_TYPE(value), name) != nullptr;
}

void report(PyObject* code, Watch watch, PyObject* function, PyObject* first) {
  if (PyMethod_Check(function)) {
    first = PyMethod_GET_SELF(function);
    function = PyMethod_GET_FUNCTION(function);
  }
  const bool asks_for_class = function == reinterpret_cast<PyObject*>(&PyType_Type);
  if (watch == kNativeCalls && asks_for_class && !(first && is_proxy(first))) return;
  const auto [key, owner] = key_of(function);
  if (watch == kNativeCalls && (PyFunction_Check(function) || rules.harmless.count(key))) return;
  const py::handle argument = first ? first : Py_None;
  if (!rules.screen(py::handle(code), py::handle(function), argument).cast<bool>()) return;
  if (rules.harmless.size() >= Rules::kMostEntries) std::exchange(rules.harmless, {});
  rules.harmless.emplace(key, py::reinterpret_borrow<py::object>(owner));
}

#if FASTLOAD_HAS_MONITORING

void follow_pause() {}

bool attach(py::handle) { return true; }

void detach() {}

// Takes the code, the instruction's offset, the function and its first argument.
PyObject* on_call(PyObject* disable, PyObject* const* arguments, Py_ssize_t) {
  if (!thread.is_watching || thread.is_paused) Py_RETURN_NONE;
  try {
    const Watch watch = code_entry(arguments[0]).watch;
    if (!watch) return Py_NewRef(disable);
    report(arguments[0], watch, arguments[2], arguments[3]);
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  }
  Py_RETURN_NONE;
}

void bind_monitoring(py::module_& module) {
  static PyMethodDef definition{
      "on_call", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(on_call)),
      METH_FASTCALL, nullptr};
  const py::object disable = py::module_::import("sys").attr("monitoring").attr("DISABLE");
  module.attr("on_call") =
      py::reinterpret_steal<py::object>(PyCFunction_New(&definition, disable.ptr()));
}

#else

// Any trace function slows all Python code down, so a pause takes the interpreter out of that mode.
void follow_pause() {
  const bool leaves = thread.is_watching && thread.is_paused;
  if (leaves == std::exchange(thread.has_left_tracing, leaves)) return;
  PyThreadState* state = PyThreadState_Get();
#if PY_VERSION_HEX >= 0x030B0000
  leaves ? PyThreadState_EnterTracing(state) : PyThreadState_LeaveTracing(state);
#else
  state->tracing += leaves ? 1 : -1;
  state->cframe->use_tracing = !state->tracing && (state->c_tracefunc || state->c_profilefunc);
#endif
}

void report_instruction(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  auto* code = reinterpret_cast<PyObject*>(frame->f_frame->f_code);
  PyObject** top = frame->f_frame->localsplus + frame->f_frame->stacktop;
  const int offset = 2 * _PyInterpreterFrame_LASTI(frame->f_frame);
  constexpr int kCallOfMethod = PRECALL;
#else
  auto* code = reinterpret_cast<PyObject*>(frame->f_code);
  PyObject** top = frame->f_valuestack + frame->f_stackdepth;
  const int offset = 2 * frame->f_lasti;
  constexpr int kCallOfMethod = CALL_METHOD;
#endif
  const Code& entry = code_entry(code);
  const auto* at = reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(entry.instructions.ptr())) + offset;
  const int count = at[1];
  switch (at[0]) {
    case kCallOfMethod:  // A method and its object, or else nothing and a function, come first.
      if (PyObject* method = top[-count - 2]) {
        return report(code, entry.watch, method, top[-count - 1]);
      }
      return report(code, entry.watch, top[-count - 1], count ? top[-count] : nullptr);
#if PY_VERSION_HEX < 0x030B0000
    case CALL_FUNCTION:
      return report(code, entry.watch, top[-count - 1], count ? top[-count] : nullptr);
    case CALL_FUNCTION_KW:
      return report(code, entry.watch, top[-count - 2], top[-count - 1]);
#endif
    case CALL_FUNCTION_EX: {
      PyObject** function = top - 2 - (count & 1);
      PyObject* given = function[1];
      const bool has_first =
          (PyTuple_Check(given) || PyList_Check(given)) && PySequence_Fast_GET_SIZE(given);
      return report(code, entry.watch, *function,
                    has_first ? PySequence_Fast_GET_ITEM(given, 0) : nullptr);
    }
  }
}

void watch_frame(PyFrameObject* frame) {
  const auto code =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  frame->f_trace_opcodes = code_entry(code.ptr()).watch != kNothing;
}

int on_event(PyObject*, PyFrameObject* frame, int event, PyObject*) {
  try {
    if (event == PyTrace_OPCODE) report_instruction(frame);
    if (event == PyTrace_CALL) watch_frame(frame);
    if (event == PyTrace_RETURN) frame->f_trace_opcodes = 0;
  } catch (py::error_already_set& error) {
    error.restore();
    return -1;
  }
  return 0;
}

// The frames that are running already are watched too, up to `outermost`.
bool attach(py::handle outermost) {
  if (PyThreadState_Get()->c_tracefunc) return false;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; !frame.is_none() && !frame.is(outermost); frame = frame.attr("f_back")) {
    watch_frame(reinterpret_cast<PyFrameObject*>(frame.ptr()));
  }
  PyEval_SetTrace(on_event, nullptr);
  return true;
}

void detach() {
  if (PyThreadState_Get()->c_tracefunc == on_event) PyEval_SetTrace(nullptr, nullptr);
}

void bind_monitoring(py::module_&) {}

#endif

bool start_watching(py::handle outermost) {
  if (thread.is_watching || !attach(outermost)) return false;
  thread.is_watching = true;
  follow_pause();
  return true;
}

void stop_watching() {
  thread.is_watching = false;
  follow_pause();
  detach();
}

// A function that runs with the reports paused, or resumed. As a class's member, it is a method.
struct Switching {
  PyObject base;
  vectorcallfunc call;
  PyObject* function;
  bool pauses;
};

PyObject* call_switching(PyObject* object, PyObject* const* arguments, size_t count,
                         PyObject* names) {
  const auto* self = reinterpret_cast<Switching*>(object);
  const bool was_paused = std::exchange(thread.is_paused, self->pauses);
  follow_pause();
  PyObject* result = PyObject_Vectorcall(self->function, arguments, count, names);
  thread.is_paused = was_paused;
  follow_pause();
  return result;
}

PyObject* bind_switching(PyObject* self, PyObject* owner, PyObject*) {
  return owner && owner != Py_None ? PyMethod_New(self, owner) : Py_NewRef(self);
}

void deallocate_switching(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(reinterpret_cast<Switching*>(self)->function);
  PyObject_Free(self);
  Py_DECREF(type);
}

PyTypeObject* switching_class() {
  static PyMemberDef members[] = {
      {"__wrapped__", T_OBJECT_EX, offsetof(Switching, function), READONLY, nullptr},
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Switching, call), READONLY, nullptr},
      {}};
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_descr_get, reinterpret_cast<void*>(bind_switching)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate_switching)},
                         {Py_tp_members, members},
                         {0, nullptr}};
  PyType_Spec spec{"fastload._core.Switching", sizeof(Switching), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                       Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  return reinterpret_cast<PyTypeObject*>(type);
}

py::object switching(py::object function, bool pauses) {
  static PyTypeObject* const type = switching_class();
  auto* self = PyObject_New(Switching, type);
  if (!self) throw py::error_already_set();
  self->call = call_switching;
  self->function = function.release().ptr();
  self->pauses = pauses;
  return py::reinterpret_steal<py::object>(&self->base);
}

}  // namespace

void bind_calls(py::module_& module) {
  module.def("set_call_rules", [](py::object watch_of, py::object screen) {
    rules.watch_of = std::move(watch_of);
    rules.screen = std::move(screen);
  });
  module.def("start_watching", &start_watching);
  module.def("stop_watching", &stop_watching);
  module.def("is_watching", [] { return thread.is_watching; });
  module.def("unwatched", [](py::object function) { return switching(std::move(function), true); });
  module.def("watched", [](py::object function) { return switching(std::move(function), false); });
  bind_monitoring(module);
}

}  // namespace fastload
