#include "python/bindings.h"

PYBIND11_MODULE(_core, module) {
  fastload::bind_cache(module);
  fastload::bind_decoding(module);
  fastload::bind_programs(module);
  fastload::bind_draws(module);
  fastload::bind_schedule(module);
  fastload::bind_jobs(module);
  fastload::bind_reading(module);
  fastload::bind_tracing(module);
  fastload::bind_calls(module);
  fastload::bind_lazy_array(module);
}
