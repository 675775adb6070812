// What this build and this processor can decode with, and the JPEG index.
#include "jpeg/index.h"
#include "jpeg/libjpeg_reader.h"
#include "python/bindings.h"
#include "render/kernels.h"
#include "source/source.h"

namespace fastload {

void bind_decoding(py::module_& module) {
  module.def("libjpeg_version", &libjpeg_version);
  module.def("leave_jpegs_to_pillow", [](bool value) { Source::leaves_jpegs_to_pillow = value; });
  module.def("simd", [] { return chosen_kernels().name; });
  module.def("usable_simd", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : usable_kernels()) names.push_back(kernels->name);
    return names;
  });
  module.def("start_jpeg_index", [](size_t budget, int file) {
    if (!JpegIndex::current) JpegIndex::current = new JpegIndex(budget, file);
  });
  module.def("jpeg_index_usage", [] {
    const JpegIndex* index = JpegIndex::current;
    const JpegIndex::Usage usage = index ? index->usage() : JpegIndex::Usage{};
    return py::make_tuple(usage.files, usage.bytes, usage.budget, usage.refused);
  });
}

}  // namespace fastload
