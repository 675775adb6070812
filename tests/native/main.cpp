#include "check.h"

int main() {
  for (const check::Test& test : check::tests()) {
    std::printf("%s\n", test.name);
    std::fflush(stdout);
    check::generator().seed(1);
    test.run();
  }
  std::printf("%zu passed, 0 failed\n", check::tests().size());
}
