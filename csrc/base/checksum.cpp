#include "base/checksum.h"

#include <algorithm>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace fastload {
namespace {

// Polynomials are held with their lowest power in the highest bit.
constexpr uint32_t times_x_to_the(int power, uint32_t value) {
  for (; power > 0; --power) value = (value >> 1) ^ (value & 1 ? 0xedb88320 : 0);
  return value;
}

// after[k][b] is what byte b adds to the remainder when k more bytes follow it.
struct Tables {
  uint32_t after[8][256]{};
  constexpr Tables() {
    for (int k = 0; k < 8; ++k) {
      for (uint32_t b = 0; b < 256; ++b) after[k][b] = times_x_to_the(8, k ? after[k - 1][b] : b);
    }
  }
};
constexpr Tables kTables;

uint32_t advance(uint32_t remainder, const uint8_t* data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint32_t next = 0;
    for (int i = 0; i < 8; ++i) {
      next ^= kTables.after[7 - i][data[i] ^ (i < 4 ? remainder >> 8 * i & 0xff : 0)];
    }
    remainder = next;
  }
  for (; size; ++data, --size) {
    remainder = kTables.after[0][(*data ^ remainder) & 0xff] ^ remainder >> 8;
  }
  return remainder;
}

#if defined(__x86_64__)
// Folding replaces each 16 bytes by an equivalent polynomial kStride bytes later, until few are
// left.
constexpr int kStride = 128;
constexpr int64_t factor(int bits) { return int64_t{times_x_to_the(bits, 1u << 31)} << 1; }

__attribute__((target("pclmul"))) inline __m128i fold(__m128i chain, __m128i factors,
                                                      __m128i next) {
  return _mm_clmulepi64_si128(chain, factors, 0x00) ^ _mm_clmulepi64_si128(chain, factors, 0x11) ^
         next;
}

// Twice as fast, on processors from 2019 on. Returns the bytes that it has folded in.
__attribute__((target("avx2,vpclmulqdq"))) size_t fold_wide(Bytes bytes, __m128i factors,
                                                            __m128i* chains) {
  const __m256i both = _mm256_broadcastsi128_si256(factors);
  __m256i wide[kStride / 32];
  std::memcpy(wide, chains, kStride);
  size_t done = 0;
  for (; done + kStride <= bytes.size; done += kStride) {
#pragma GCC unroll 4
    for (int i = 0; i < kStride / 32; ++i) {
      wide[i] = _mm256_clmulepi64_epi128(wide[i], both, 0x00) ^
                _mm256_clmulepi64_epi128(wide[i], both, 0x11) ^
                _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes.data + done) + i);
    }
  }
  std::memcpy(chains, wide, kStride);
  return done;
}

__attribute__((target("pclmul"))) uint32_t folded_crc32(Bytes bytes, uint32_t before) {
  constexpr int64_t kFar[] = {factor(8 * kStride - 32), factor(8 * kStride + 32)};
  constexpr int64_t kNear[] = {factor(128 - 32), factor(128 + 32)};
  const __m128i far = _mm_set_epi64x(kFar[0], kFar[1]), near = _mm_set_epi64x(kNear[0], kNear[1]);
  const auto* blocks = reinterpret_cast<const __m128i*>(bytes.data);
  __m128i chains[kStride / 16];
  std::memcpy(chains, bytes.data, kStride);
  chains[0] ^= _mm_cvtsi32_si128(~before);
  size_t done = kStride;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
    // It leaves a stride for the loop below, so that both are tested wherever it runs.
    const size_t most = bytes.size - std::min<size_t>(bytes.size, 2 * kStride);
    done += fold_wide({bytes.data + done, most}, far, chains);
  }
  for (; done + kStride <= bytes.size; done += kStride) {
    for (int i = 0; i < kStride / 16; ++i)
      chains[i] = fold(chains[i], far, _mm_loadu_si128(blocks + done / 16 + i));
  }
  __m128i last = chains[0];
  for (int i = 1; i < kStride / 16; ++i) last = fold(last, near, chains[i]);
  const uint32_t remainder = advance(0, reinterpret_cast<const uint8_t*>(&last), sizeof last);
  return ~advance(remainder, bytes.data + done, bytes.size - done);
}
#endif

}  // namespace

uint32_t portable_crc32(Bytes bytes, uint32_t before) {
  return ~advance(~before, bytes.data, bytes.size);
}

uint32_t crc32(Bytes bytes, uint32_t before) {
#if defined(__x86_64__)
  if (bytes.size >= kStride && __builtin_cpu_supports("pclmul")) return folded_crc32(bytes, before);
#endif
  return portable_crc32(bytes, before);
}

}  // namespace fastload
