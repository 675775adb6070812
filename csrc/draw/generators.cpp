#include "draw/generators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fastload {
namespace {

std::vector<int> counting(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

int bit_length(uint32_t value) { return value ? 32 - __builtin_clz(value) : 0; }

// The index of the first total that is larger than `value`, or else the last.
int interval_of(const std::vector<double>& totals, double value) {
  return std::upper_bound(totals.begin(), totals.end() - 1, value) - totals.begin();
}

std::vector<double> running_totals(std::vector<double> weights) {
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  return weights;
}

}  // namespace

Twister Twister::seeded(uint32_t seed) {
  Twister twister;
  for (uint32_t i = 0; i < kWords; ++i) {
    twister.words[i] = seed = i ? 1812433253 * (seed ^ (seed >> 30)) + i : seed;
  }
  return twister;
}

void Twister::refill() {
  for (int i = 0; i < kWords; ++i) {
    const uint32_t mixed = (words[i] & 0x80000000) | (words[(i + 1) % kWords] & 0x7fffffff);
    words[i] = words[(i + 397) % kWords] ^ (mixed >> 1) ^ (mixed & 1 ? 0x9908b0df : 0);
  }
  index = 0;
}

float TorchGenerator::uniform(double low, double high) {
  const float from = low, to = high, share = rand();
  const float value = calls->fuses ? std::fma(share, to - from, from) : share * (to - from) + from;
  if (value < to || from == to) return value;
  // torch's versions differ on a value that is rounded up to the open end.
  --twister.index;
  return calls->uniform(twister, low, high);
}

std::vector<int> TorchGenerator::randperm(int count) {
  std::vector<int> order = counting(count);
  for (int i = 0; i + 1 < count; ++i) std::swap(order[i], order[i + randint(count - i)]);
  return order;
}

int PythonGenerator::randrange(int count) {
  const int unused_bits = 32 - bit_length(count);
  while (true) {
    const uint32_t value = twister.next() >> unused_bits;
    if (value < static_cast<uint32_t>(count)) return value;
  }
}

double PythonGenerator::gauss(double mean, double deviation) {
  double deviate = next_gauss.value_or(0);
  if (next_gauss) {
    next_gauss.reset();
  } else {
    const double turn = random() * (2 * M_PI), radius = std::sqrt(-2 * std::log(1 - random()));
    deviate = std::cos(turn) * radius;
    next_gauss = std::sin(turn) * radius;
  }
  return mean + deviate * deviation;
}

int PythonGenerator::choices(int count, const std::vector<double>& weights) {
  if (weights.empty()) return static_cast<int>(random() * count);
  const std::vector<double> totals = running_totals(weights);
  return interval_of(totals, random() * totals.back());
}

std::vector<int> PythonGenerator::shuffle(int count) {
  std::vector<int> order = counting(count);
  for (int i = count - 1; i > 0; --i) std::swap(order[i], order[randrange(i + 1)]);
  return order;
}

std::vector<int> NumpyGenerator::choice(int count, int size, std::vector<double> weights) {
  std::vector<int> found;
  const uint32_t mask = (uint32_t{1} << bit_length(count - 1)) - 1;
  while (weights.empty() && static_cast<int>(found.size()) < size) {
    const int value = mask ? twister.next() & mask : 0;
    if (value < count) found.push_back(value);
  }
  // Each round draws as many as are missing, and drops the repeats.
  while (const int missing = size - static_cast<int>(found.size())) {
    std::vector<double> totals = running_totals(weights);
    const double sum = totals.back();
    for (double& total : totals) total /= sum;
    for (int i = 0; i < missing; ++i) {
      const int index = interval_of(totals, twister.random());
      if (weights[index] > 0) found.push_back(index);
      weights[index] = 0;
    }
  }
  return found;
}

}  // namespace fastload
