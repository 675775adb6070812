// Draws without Python, for the tests that need plans.
#pragma once

#include <cmath>
#include <deque>

#include "draw/draw.h"

using namespace fastload;

class SeededGenerators : public Generators, private TorchCalls {
 public:
  explicit SeededGenerators(uint32_t seed) : seed_(seed) {}

 private:
  TorchGenerator load_torch() override { return {Twister::seeded(seed_), this}; }
  PythonGenerator load_python() override { return {Twister::seeded(seed_ + 1)}; }
  NumpyGenerator load_numpy() override { return {Twister::seeded(seed_ + 2)}; }

  float exp(float value) override { return std::exp(value); }
  float linspace(double end, int steps, int index) override { return end * index / (steps - 1); }
  float uniform(Twister& twister, double low, double) override { return twister.next(), low; }
  int multinomial(Twister& twister, const std::vector<double>& weights) override {
    return twister.next() % weights.size();
  }
  void normal(Twister& twister, size_t count, std::string& floats) override {
    for (size_t i = 0; i < count; ++i) {
      const float value = twister.random();
      floats.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  uint32_t seed_;
};

// They last until the tests end, as jobs and plans need them to. Throws Unfit.
inline Bytes some_params(const std::vector<Operation>& compiled, uint32_t seed, Size size) {
  static std::deque<std::string> kept;
  SeededGenerators generators(seed);
  std::string& params = kept.emplace_back();
  draw(compiled, size, generators, params);
  return {reinterpret_cast<const uint8_t*>(params.data()), params.size()};
}

inline void draw_plan(const std::vector<Operation>& compiled, uint32_t seed, Size size,
                      Plan& plan) {
  make_plan({}, compiled, some_params(compiled, seed, size), size, plan);
}

inline RandomResizedCrop random_crop(Size size, Resampler resampler = {}, double ratio = 4.0 / 3,
                                     double least_scale = 0.08) {
  return {
      size, {least_scale, 1}, {1 / ratio, ratio}, {-std::log(ratio), std::log(ratio)}, resampler};
}

inline Flip random_flip() { return {true, Coin{}}; }
