// What the tracer and the loader need to look at for each sample, where Python is too slow.
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstring>

#include "jobs/peek.h"
#include "jobs/soundness.h"
#include "png/decoder.h"
#include "python/bindings.h"

namespace fastload {
namespace {

py::tuple as_tuple(const Peek& found) {
  return py::make_tuple(found.complete, found.channels, found.size.width, found.size.height,
                        found.orientation);
}

py::tuple peek_file(int descriptor) {
  Peek found;
  without_gil([&] {
    struct stat status{};
    if (fstat(descriptor, &status)) return;
    const auto read = [&](uint64_t offset, size_t count, uint8_t* out) {
      return static_cast<size_t>(std::max<ssize_t>(pread(descriptor, out, count, offset), 0));
    };
    found = peek(read, status.st_size);
  });
  return as_tuple(found);
}

py::tuple peek_bytes(const py::bytes& contents) {
  const std::string_view file = contents;
  const auto read = [&](uint64_t offset, size_t count, uint8_t* out) {
    return offset < file.size() ? file.copy(reinterpret_cast<char*>(out), count, offset) : 0;
  };
  return as_tuple(peek(read, file.size()));
}

py::object peek_png(const py::bytes& contents, int64_t max_pixels) {
  const std::string_view file = contents;
  size_t wanted;
  const auto header =
      open_png({reinterpret_cast<const uint8_t*>(file.data()), file.size()}, max_pixels, wanted);
  if (!header || header->depth > 8 || header->has_exif) return py::none();
  const int colour = header->has_transparency ? PngHeader::kRgba : header->colour;
  const char* mode = colour == PngHeader::kRgb                          ? "RGB"
                     : colour == PngHeader::kGrey && header->depth == 8 ? "L"
                                                                        : "";
  return py::make_tuple(header->size.width, header->size.height, mode);
}

bool check_contents(const py::bytes& contents, int64_t max_pixels) {
  const std::string_view view = contents;
  const Bytes file{reinterpret_cast<const uint8_t*>(view.data()), view.size()};
  bool is_sure = false;
  without_gil([&] { is_sure = is_sure_to_decode(file, max_pixels); });
  return is_sure;
}

// Python builds for old systems, such as conda's, lack os.memfd_create.
int memory_file() {
  const auto descriptor = static_cast<int>(syscall(SYS_memfd_create, "fastload", 1 /* CLOEXEC */));
  if (descriptor >= 0) return descriptor;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

// NumPy would go through the list twice, to find its type first.
py::object integers(const py::list& items) {
  Array<int64_t> numbers(items.size());
  int64_t* out = numbers.mutable_data();
  for (const py::handle item : items) {
    int overflows = 0;
    if (!PyLong_CheckExact(item.ptr())) return py::none();
    *out++ = PyLong_AsLongLongAndOverflow(item.ptr(), &overflows);
    if (overflows) return py::none();
  }
  return numbers;
}

bool same_items(const py::list& first, const py::list& second, const Array<int64_t>& places) {
  const auto length = static_cast<int64_t>(first.size());
  if (second.size() != first.size()) return false;
  bool same = true;
  const int64_t* place = places.data();
  for (py::ssize_t i = 0; i < places.size(); ++i) {
    const int64_t at = place[i] < 0 ? place[i] + length : place[i];
    if (at < 0 || at >= length) continue;
    same &= PyList_GET_ITEM(first.ptr(), at) == PyList_GET_ITEM(second.ptr(), at);
  }
  return same;
}

}  // namespace

void bind_tracing(py::module_& module) {
  module.def("peek_file", &peek_file);
  module.def("peek_bytes", &peek_bytes);
  module.def("peek_png", &peek_png);
  module.def("is_sure_to_decode", &check_contents);
  module.def("memory_file", &memory_file);
  module.def("integers", &integers);
  module.def("same_items", &same_items);
  module.def("address_of", [](const py::buffer& contents) {
    return reinterpret_cast<uint64_t>(contents.request().ptr);
  });
}

}  // namespace fastload
