#include "checksum.h"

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
constexpr int kChains = 8, kStride = 16 * kChains;

// Replaces each 16 bytes by an equivalent polynomial, kStride bytes later, until few are left.
__attribute__((target("pclmul"))) uint32_t folded_crc32(Bytes bytes) {
  constexpr int64_t kLow = int64_t{times_x_to_the(8 * kStride + 32, 1u << 31)} << 1;
  constexpr int64_t kHigh = int64_t{times_x_to_the(8 * kStride - 32, 1u << 31)} << 1;
  const __m128i factors = _mm_set_epi64x(kHigh, kLow);
  const __m128i* next = reinterpret_cast<const __m128i*>(bytes.data);
  __m128i chains[kChains];
  for (__m128i& chain : chains) chain = _mm_loadu_si128(next++);
  chains[0] = _mm_xor_si128(chains[0], _mm_cvtsi32_si128(-1));
  size_t left = bytes.size - kStride;
  for (; left >= kStride; left -= kStride) {
    for (__m128i& chain : chains) {
      const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(chain, factors, 0x00),
                                          _mm_clmulepi64_si128(chain, factors, 0x11));
      chain = _mm_xor_si128(moved, _mm_loadu_si128(next++));
    }
  }
  const uint32_t remainder = advance(0, reinterpret_cast<const uint8_t*>(chains), kStride);
  return ~advance(remainder, reinterpret_cast<const uint8_t*>(next), left);
}
#endif

}  // namespace

uint32_t portable_crc32(Bytes bytes) { return ~advance(~0u, bytes.data, bytes.size); }

uint32_t crc32(Bytes bytes) {
#if defined(__x86_64__)
  if (bytes.size >= kStride && __builtin_cpu_supports("pclmul")) return folded_crc32(bytes);
#endif
  return portable_crc32(bytes);
}

}  // namespace fastload
