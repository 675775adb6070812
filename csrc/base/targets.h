// Compiles part of a file for a later processor, so that one build runs on every x86-64 machine.
// Include every shared header before the part begins: an inline function that other files also use
// must not be compiled for that processor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__x86_64__)
// GCC 12 warns of the undefined vectors inside its own AVX-512 header.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#define FASTLOAD_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define FASTLOAD_BEGIN_TARGET(features) \
  FASTLOAD_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define FASTLOAD_END_TARGET FASTLOAD_PRAGMA(clang attribute pop)
#else
#define FASTLOAD_BEGIN_TARGET(features) \
  FASTLOAD_PRAGMA(GCC push_options) FASTLOAD_PRAGMA(GCC target(features))
#define FASTLOAD_END_TARGET FASTLOAD_PRAGMA(GCC pop_options)
#endif

#define FASTLOAD_BEGIN_AVX2 FASTLOAD_BEGIN_TARGET("avx2,fma,bmi,bmi2")
// What every AVX-512 server has, from Skylake on.
#define FASTLOAD_BEGIN_AVX512 \
  FASTLOAD_BEGIN_TARGET("avx2,fma,bmi,bmi2,avx512f,avx512bw,avx512dq,avx512vl")

#define FASTLOAD_INLINE [[gnu::always_inline]] inline
#define FASTLOAD_UNROLL FASTLOAD_PRAGMA(GCC unroll 16)

// Converts each lane of a vector. GCC 8, which RHEL 8 has, lacks the built-in.
#if defined(__clang__) || __GNUC__ >= 9
#define FASTLOAD_CONVERT(values, Type) __builtin_convertvector(values, Type)
#else
#define FASTLOAD_CONVERT(values, Type)                                           \
  ({                                                                             \
    const auto from_ = (values);                                                 \
    Type to_{};                                                                  \
    FASTLOAD_UNROLL for (size_t i_ = 0; i_ < sizeof to_ / sizeof to_[0]; ++i_) { \
      to_[i_] = from_[i_];                                                       \
    }                                                                            \
    to_;                                                                         \
  })
#endif

#if defined(__x86_64__)
namespace fastload {

// Eight bytes at any address, as the low half of a vector.
FASTLOAD_INLINE __m128i load_8(const void* from) {
  int64_t bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return _mm_cvtsi64_si128(bytes);
}
FASTLOAD_INLINE void store_8(void* to, __m128i value) {
  const int64_t bytes = _mm_cvtsi128_si64(value);
  std::memcpy(to, &bytes, sizeof bytes);
}

}  // namespace fastload
#endif
