// Just enough of a test runner that the sanitizer builds need nothing but a compiler.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace check {

struct Test {
  const char* name;
  void (*run)();
};

inline std::vector<Test>& tests() {
  static std::vector<Test> all;
  return all;
}

// Seeded anew for each test.
inline std::mt19937& generator() {
  static std::mt19937 instance;
  return instance;
}

inline int between(int low, int high) { return low + generator()() % (high - low + 1); }

inline std::vector<uint8_t> noise(size_t count) {
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(generator()());
  return bytes;
}

}  // namespace check

#define TEST(name)                                                                   \
  static void name();                                                                \
  static const bool name##_listed = (check::tests().push_back({#name, name}), true); \
  static void name()

#define CHECK(condition)                                                           \
  do {                                                                             \
    if (!(condition)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                                \
    }                                                                              \
  } while (false)
