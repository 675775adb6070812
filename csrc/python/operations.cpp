// Operations from their Python dataclasses.
#include <algorithm>

#include "python/bindings.h"

namespace fastload {
namespace {

using Pair = std::array<double, 2>;
using Triple = std::array<float, 3>;

// Reads each attribute as the type of the field that it initialises.
class Attribute {
 public:
  Attribute(py::handle object, const char* name) : value_(object.attr(name)) {}

  operator bool() const { return value_.cast<bool>(); }
  operator int() const { return value_.cast<int>(); }
  operator double() const { return value_.cast<double>(); }
  template <typename Element, size_t kCount>
  operator std::array<Element, kCount>() const {
    return value_.cast<std::array<Element, kCount>>();
  }
  template <typename Enum, std::enable_if_t<std::is_enum_v<Enum>, int> = 0>
  operator Enum() const {
    return static_cast<Enum>(value_.cast<int>());
  }
  operator Size() const {
    if (value_.is_none()) return {};
    const auto [height, width] = value_.cast<std::array<int, 2>>();
    return {width, height};
  }
  operator Resampler() const {
    return {at("filter"), at("antialias"), at("arithmetic"), at("down_first"), at("on_pillow")};
  }
  operator Border() const { return {at("mode"), triple("fill"), at("floats"), at("repeats")}; }
  operator Sampling() const {
    return {at("filter"), at("backend"), triple("fill"), triple("zero"), at("masks"), at("exact")};
  }
  operator Paint() const {
    return {triple("fill"), triple("deviation"), at("noise"), at("floats"), at("grey")};
  }
  operator Amount() const {
    auto values = field<std::vector<double>>(value_, "values");
    if (values.empty()) throw py::value_error("an amount needs a value");
    return {std::move(values), at("continuous")};
  }

 private:
  Attribute at(const char* name) const { return {value_, name}; }
  Triple triple(const char* name) const { return field<Triple>(value_, name); }

  py::object value_;
};

Choice choice_of(py::handle op) {
  Choice choice{{},
                field<std::vector<double>>(op, "weights"),
                field<int>(op, "count"),
                field<bool>(op, "repeats")};
  for (const py::handle branch : op.attr("branches")) {
    choice.branches.push_back(operations_of(branch));
  }
  if (choice.branches.size() != choice.weights.size()) {
    throw py::value_error("a choice needs a weight for each branch");
  }
  return choice;
}

LookUp look_up_of(py::handle op) {
  const LookUp look_up{Attribute(op, "channels"), field<std::string>(op, "table")};
  const auto [red, green, blue] = look_up.channels;
  if (look_up.table.size() != 3 * 256 ||
      std::max<unsigned>({0u + red, 0u + green, 0u + blue}) > 2) {
    throw py::value_error("a look-up needs three of the channels, and 256 levels for each");
  }
  return look_up;
}

Warp warp_of(py::handle op) {
  const Warp warp{field<std::vector<double>>(op, "matrix"), Attribute(op, "size"),
                  Attribute(op, "sampling")};
  if (warp.matrix.size() != 6 && warp.matrix.size() != 8) {
    throw py::value_error("a warp's matrix has 6 or 8 terms");
  }
  return warp;
}

Operation operation_of(py::handle op) {
  const auto name = field<std::string>(py::type::of(op), "__name__");
  const auto at = [&](const char* attribute) { return Attribute(op, attribute); };
  if (name == "Resize") {
    return Resize{at("size"),      at("short_side"), at("max_side"),
                  at("resampler"), at("enlarges"),   at("keeps_a_pixel")};
  }
  if (name == "Crop") return Crop{at("left"), at("top"), at("size")};
  if (name == "CenterCrop") return CenterCrop{at("size"), at("border")};
  if (name == "RandomCrop") {
    return RandomCrop{at("size"), at("padding"), at("pad_if_needed"), at("pads_twice"),
                      at("border")};
  }
  if (name == "RandomResizedCrop") {
    return RandomResizedCrop{at("size"), at("scale"), at("ratio"), at("resampler"),
                             at("truncates")};
  }
  if (name == "RandomFlip") return RandomFlip{at("horizontal"), at("probability")};
  if (name == "Pad") return Pad{at("padding"), at("border")};
  if (name == "Indices") return Indices{};
  if (name == "Transpose") return Transpose{};
  if (name == "Frame") return Frame{at("size"), at("border"), at("random")};
  if (name == "Fit") {
    return Fit{at("size"), at("resampler"), at("border"), at("pads"), at("random")};
  }
  if (name == "KeepRatio") {
    return KeepRatio{at("box"),
                     at("resampler"),
                     at("longest"),
                     at("zoom_probability"),
                     at("stretch_probability"),
                     at("zoom"),
                     at("stretch"),
                     at("zooms_area")};
  }
  if (name == "Affine") {
    return Affine{at("sampling"), at("angle"),
                  at("scale"),    at("shear_x"),
                  at("shear_y"),  at("shift_x"),
                  at("shift_y"),  at("relative"),
                  at("rounding"), field<std::optional<Pair>>(op, "centre"),
                  at("expands"),  at("turns_exactly"),
                  at("formula")};
  }
  if (name == "Warp") return warp_of(op);
  if (name == "Perspective") return Perspective{at("sampling"), at("distortion")};
  if (name == "Adjust") return Adjust{at("adjustment"), at("backend"), at("amount")};
  if (name == "Blur") return Blur{at("kernel"), at("sigma"), at("floats"), at("exact")};
  if (name == "Erase") return Erase{at("scale"), at("ratio"), at("count"), at("paint")};
  if (name == "LookUp") return look_up_of(op);
  if (name == "ShiftHsv") return ShiftHsv{field<std::array<int, 3>>(op, "shifts")};
  if (name == "Fill") return Fill{field<std::vector<std::array<int, 4>>>(op, "boxes"), at("paint")};
  if (name == "Choice") return choice_of(op);
  throw py::type_error("not an operation: " + name);
}

}  // namespace

std::vector<Operation> operations_of(py::handle operations) {
  std::vector<Operation> result;
  for (const py::handle op : operations) result.push_back(operation_of(op));
  return result;
}

}  // namespace fastload
