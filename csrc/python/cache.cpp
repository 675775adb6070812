// The keys by which the cache knows things, and what it computes of a record.
#include <cstring>

#include "base/checksum.h"
#include "jpeg/decoder.h"
#include "python/handles.h"
#include "source/fingerprint.h"
#include "source/record.h"

namespace fastload {
namespace {

Array<int64_t> find(const TableHandle& handle, const Array<uint64_t>& wanted) {
  Array<int64_t> places(wanted.size() / 2);
  handle.table.find(keys_in(wanted), places.size(), places.mutable_data());
  return places;
}

int64_t get(const TableHandle& handle, const py::bytes& wanted) {
  const std::string_view bytes = wanted;
  if (bytes.size() != sizeof(Key)) throw py::value_error("a key has 16 bytes");
  Key key;
  std::memcpy(&key, bytes.data(), sizeof key);
  return handle.table.find(key);
}

py::bytes as_bytes(const Key& key) { return {reinterpret_cast<const char*>(&key), sizeof key}; }

Array<uint64_t> path_keys(const py::list& paths) {
  Array<uint64_t> keys({paths.size(), size_t{2}});
  Key* out = reinterpret_cast<Key*>(keys.mutable_data());
  for (const py::handle path : paths) *out++ = Key{}.with(path_of(path));
  return keys;
}

Array<uint64_t> keys_by_date(const py::list& paths, const Array<int64_t>& sizes_and_times) {
  Array<uint64_t> keys({paths.size(), size_t{2}});
  Key* out = reinterpret_cast<Key*>(keys.mutable_data());
  for (size_t i = 0; i < paths.size(); ++i) {
    out[i] = key_by_date(path_of(paths[i]), sizes_and_times.at(i, 0), sizes_and_times.at(i, 1));
  }
  return keys;
}

py::tuple fingerprint(const py::object& file, int descriptor) {
  const std::string path = path_of(file);
  Fingerprint found;
  without_gil([&] {
    struct stat status;
    if (descriptor < 0) found = fingerprint_of(path);
    if (descriptor >= 0 && !fstat(descriptor, &status)) found = fingerprint_of(path, status);
  });
  return py::make_tuple(as_bytes(found.key), found.bytes, found.unsettled / 1e9,
                        as_bytes(found.by_path), as_bytes(found.by_date), bool(found.is_coarse));
}

std::vector<py::bytes> entry_points(const std::vector<py::bytes>& files) {
  std::vector<Bytes> contents;
  for (const py::bytes& file : files) contents.push_back(bytes_of(file));
  std::vector<std::vector<uint64_t>> points(files.size());
  const DecoderKernels& kernels = *chosen_kernels().decoder;
  const auto decoder = std::make_unique<JpegDecoder>();
  without_gil([&] {
    for (size_t i = 0; i < contents.size(); ++i) {
      bool cut_short;
      if (!starts_like_jpeg(contents[i])) continue;
      const auto header = read_jpeg_header(contents[i], cut_short);
      if (!header || !decoder->open(contents[i], *header)) continue;
      points[i] = decoder->packed_points(kernels, JpegIndex::current);
    }
  });
  std::vector<py::bytes> packed;
  for (const auto& each : points) {
    packed.emplace_back(reinterpret_cast<const char*>(each.data()), 8 * each.size());
  }
  return packed;
}

uint32_t checksum(const py::buffer& contents, uint32_t before) {
  const py::buffer_info info = contents.request();
  return crc32({static_cast<const uint8_t*>(info.ptr), size_t(info.size * info.itemsize)}, before);
}

Array<bool> have_checksums(const Array<Record>& records) {
  Array<bool> result(records.size());
  const Record* record = records.data();
  bool* out = result.mutable_data();
  const size_t count = records.size();
  without_gil([&] {
    for (size_t i = 0; i < count; ++i) out[i] = crc32(record[i].bytes()) == record[i].checksum;
  });
  return result;
}

}  // namespace

void bind_cache(py::module_& module) {
  py::class_<TableHandle>(module, "KeyTable")
      .def(py::init<Array<uint64_t>>())
      .def("find", &find)
      .def("get", &get);
  module.def("path_keys", &path_keys);
  module.def("keys_by_date", &keys_by_date);
  module.def("fingerprint", &fingerprint, py::arg("path"), py::arg("descriptor") = -1);
  module.def("entry_points", &entry_points);
  module.def("crc32", &checksum, py::arg("contents"), py::arg("before") = 0);
  module.def("have_checksums", &have_checksums);
}

}  // namespace fastload
