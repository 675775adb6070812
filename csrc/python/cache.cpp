// The keys by which the cache knows things. An array of them is uint64, and has two columns.
#include <cstring>

#include "base/checksum.h"
#include "python/bindings.h"
#include "source/fingerprint.h"
#include "source/record.h"

namespace fastload {
namespace {

const Key* keys_in(const Array<uint64_t>& array) {
  if (array.ndim() != 2 || array.shape(1) != 2) throw py::value_error("keys have two columns");
  return reinterpret_cast<const Key*>(array.data());
}

struct TableHandle {
  explicit TableHandle(Array<uint64_t> array)
      : keys(std::move(array)), table(keys_in(keys), keys.size() / 2) {}

  Array<int64_t> find(const Array<uint64_t>& wanted) const {
    Array<int64_t> places(wanted.size() / 2);
    table.find(keys_in(wanted), places.size(), places.mutable_data());
    return places;
  }

  int64_t get(const py::bytes& wanted) const {
    const std::string_view bytes = wanted;
    if (bytes.size() != sizeof(Key)) throw py::value_error("a key has 16 bytes");
    Key key;
    std::memcpy(&key, bytes.data(), sizeof key);
    return table.find(key);
  }

  Array<uint64_t> keys;
  KeyTable table;
};

py::bytes as_bytes(const Key& key) { return {reinterpret_cast<const char*>(&key), sizeof key}; }

Array<uint64_t> path_keys(const py::list& paths) {
  Array<uint64_t> keys({paths.size(), size_t{2}});
  Key* out = reinterpret_cast<Key*>(keys.mutable_data());
  for (const py::handle path : paths) *out++ = Key{}.with(path_of(path));
  return keys;
}

py::tuple fingerprint(const py::object& file) {
  const std::string path = path_of(file);
  Fingerprint found;
  without_gil([&] { found = fingerprint_of(path); });
  return py::make_tuple(as_bytes(found.key), found.bytes, found.unsettled / 1e9);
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
      .def("find", &TableHandle::find)
      .def("get", &TableHandle::get);
  module.def("path_keys", &path_keys);
  module.def("fingerprint", &fingerprint);
  module.def("have_checksums", &have_checksums);
}

}  // namespace fastload
