#include "../jpeg_reader.h"
#include "../kernels.h"
#include "bindings.h"

PYBIND11_MODULE(_core, module) {
  module.def("libjpeg_version", &fastload::libjpeg_version);
  module.def("has_avx2", [] { return fastload::avx2_kernels() != nullptr; });
  fastload::bind_programs(module);
  fastload::bind_schedule(module);
  fastload::bind_jobs(module);
}
