// Draws a compiled transform's random parameters, call for call as its libraries would.
#pragma once

#include <initializer_list>
#include <string>

#include "draw/generators.h"
#include "plan/builder.h"

namespace fastload {

// Replaces `params`, and returns the size of the result. Throws Unfit, after the draws so far.
Size draw(const std::vector<Operation>& compiled, Size source, Generators& generators,
          std::string& params);

// What the libraries' functions below draw from, and append to. plan/apply*.cpp reads it back.
struct Drawing {
  Generators& generators;
  std::string& params;
  Builder& image;

  Size size() const { return image.size(); }
  template <typename... Numbers>
  void put(Numbers... numbers) {
    for (const double value : {static_cast<double>(numbers)...}) {
      params.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }
  // Draws and applies the operations of one of a Choice's branches.
  void run_branch(const Choice& choice, int branch);
  // Applies an operation whose parameters have been put from `start` on.
  void apply(const AnyOperation& op, size_t start);
};

// A box of this area and this ratio of width to height, with Python's rounding.
inline Size box_of(double area, double ratio) {
  return {round_even(std::sqrt(area * ratio)), round_even(std::sqrt(area / ratio))};
}

// The central box that a RandomResizedCrop takes after ten attempts have failed.
void put_central_box(const RandomResizedCrop& op, Drawing& out);
// Appends the noise of an erased box.
void draw_noise(const Paint& paint, Size box, Generators& generators, std::string& floats);

namespace torchvision {
void draw(const RandomCrop& op, Drawing& out);
void draw(const RandomResizedCrop& op, Drawing& out);
void draw(const Perspective& op, Drawing& out);
void draw(const Erase& op, Drawing& out);
double draw(const UniformShift& shift, int side, TorchGenerator& torch);
double pixels(const BinShift& shift, int side, TorchCalls& torch);
void color_jitter(const Choice& op, Drawing& out);
void auto_augment(const Choice& op, Drawing& out);
}  // namespace torchvision

namespace timm {
void draw(const RandomResizedCrop& op, Drawing& out);
void draw(const KeepRatio& op, Drawing& out);
void draw(const Erase& op, Drawing& out);
double draw(const Magnitude& magnitude, int side, PythonGenerator& python);
}  // namespace timm

namespace fastai {
void draw(const RandomResizedCrop& op, Drawing& out);
void draw(const Frame& op, Drawing& out);
void draw(const Fit& op, Drawing& out);
}  // namespace fastai

}  // namespace fastload
