#include "render/kernels.h"

#include <cstdlib>

namespace fastload {
namespace {

#if defined(__x86_64__)
std::vector<const Kernels*> find_usable() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("bmi2")) {
    return {&portable_kernels()};
  }
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return {&portable_kernels(), &avx2_kernels()};
  }
  static Kernels avx512 = avx2_kernels();
  avx512.name = "avx512";
  avx512.sample_warp = sample_warp_avx512;
  avx512.decoder = &kAvx512Decoder;
  avx512.resample_vertical = resample_pixels_vertical<kAvx512PlaneKernels>;
  avx512.planes = &kAvx512PlaneKernels;
  return {&portable_kernels(), &avx2_kernels(), &avx512};
}
#else
std::vector<const Kernels*> find_usable() { return {&portable_kernels()}; }
#endif

}  // namespace

const std::vector<const Kernels*>& usable_kernels() {
  static const auto usable = find_usable();
  return usable;
}

const Kernels& chosen_kernels() {
  const char* limit = std::getenv("FASTLOAD_SIMD");
  for (const Kernels* kernels : usable_kernels()) {
    if (limit && !std::strcmp(limit, kernels->name)) return *kernels;
  }
  return *usable_kernels().back();
}

}  // namespace fastload
