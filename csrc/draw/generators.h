// The global generators of torch, Python and NumPy. Each is a Mersenne Twister, with its own way
// of turning words into numbers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fastload {

struct Twister {
  static constexpr int kWords = 624;

  static Twister seeded(uint32_t seed);

  uint32_t next() {
    if (index >= kWords) refill();
    uint32_t word = words[index++];
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return word ^ (word >> 18);
  }
  // 53 bits in [0, 1), as Python and NumPy make them.
  double random() {
    const uint32_t high = next() >> 5;
    return (high * 0x1p26 + (next() >> 6)) * 0x1p-53;
  }

  std::array<uint32_t, kWords> words{};
  int index = kWords;

 private:
  void refill();
};

// What only torch can compute: its results depend on its build, and on the processor.
class TorchCalls {
 public:
  virtual ~TorchCalls() = default;

  bool fuses = false;  // Whether uniform_() rounds only once.

  virtual float exp(float value) = 0;
  virtual float linspace(double end, int steps, int index) = 0;  // From 0.
  // These three draw from `twister`.
  virtual float uniform(Twister& twister, double low, double high) = 0;
  virtual int multinomial(Twister& twister, const std::vector<double>& weights) = 0;
  virtual void normal(Twister& twister, size_t count, std::string& floats) = 0;  // It appends.
};

// The methods have the names of the library's functions.
struct TorchGenerator {
  Twister twister;
  TorchCalls* calls = nullptr;

  float rand() { return (twister.next() & 0xffffff) * 0x1p-24f; }
  int randint(int count) { return twister.next() % count; }
  float uniform(double low, double high);
  std::vector<int> randperm(int count);
};

struct PythonGenerator {
  Twister twister;
  std::optional<double> next_gauss;

  double random() { return twister.random(); }
  double uniform(double low, double high) { return low + (high - low) * random(); }
  int randrange(int count);
  int randint(int low, int high) { return low + randrange(high - low + 1); }
  double gauss(double mean, double deviation);
  // These two give indices.
  int choices(int count, const std::vector<double>& weights);
  std::vector<int> shuffle(int count);
};

struct NumpyGenerator {
  Twister twister;

  // With `weights` it draws without replacement, as timm has it.
  std::vector<int> choice(int count, int size, std::vector<double> weights);
};

// A generator is copied from its library only when a compiled transform first uses it.
class Generators {
 public:
  virtual ~Generators() = default;

  TorchGenerator& torch() { return torch_ ? *torch_ : torch_.emplace(load_torch()); }
  PythonGenerator& python() { return python_ ? *python_ : python_.emplace(load_python()); }
  NumpyGenerator& numpy() { return numpy_ ? *numpy_ : numpy_.emplace(load_numpy()); }

 protected:
  virtual TorchGenerator load_torch() = 0;
  virtual PythonGenerator load_python() = 0;
  virtual NumpyGenerator load_numpy() = 0;

  std::optional<TorchGenerator> torch_;
  std::optional<PythonGenerator> python_;
  std::optional<NumpyGenerator> numpy_;
};

}  // namespace fastload
