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
    return {at("filter"), at("backend"), triple("fill"), triple("zero"), at("masks")};
  }
  operator Paint() const {
    return {triple("fill"),   at("noise"),     at("floats"),  at("grey"),
            triple("values"), triple("scale"), triple("bias")};
  }
  std::optional<Coin> coin() const {
    if (value_.is_none()) return {};
    return Coin{at("is_pythons"), at("threshold"), at("inclusive")};
  }
  std::vector<Filter> filters() const {
    std::vector<Filter> result;
    for (const py::handle each : value_) result.push_back(static_cast<Filter>(each.cast<int>()));
    return result;
  }
  Amount amount() const {
    if (PyFloat_Check(value_.ptr())) return value_.cast<double>();
    const auto name = field<std::string>(py::type::of(value_), "__name__");
    if (name == "Uniform") return Uniform{at("low"), at("high")};
    if (name == "UniformShift") return UniformShift{field<double>(value_, "share")};
    if (name == "BinShift") return BinShift{at("share"), at("bin"), at("bins"), at("sign")};
    if (name != "Magnitude") throw py::type_error("not an amount: " + name);
    return Magnitude{at("mean"),    at("deviation"), at("ceiling"), at("scale"), at("truncates"),
                     at("negates"), at("offset"),    at("low"),     at("high"),  at("use")};
  }

 private:
  Attribute at(const char* name) const { return {value_, name}; }
  Triple triple(const char* name) const { return field<Triple>(value_, name); }

  py::object value_;
};

Choice choice_of(py::handle op) {
  Choice choice{{},
                Attribute(op, "selection"),
                field<int>(op, "count"),
                field<std::vector<double>>(op, "weights"),
                Attribute(op, "coin").coin()};
  for (const py::handle branch : op.attr("branches")) {
    choice.branches.push_back(operations_of(branch));
  }
  const size_t weights = choice.weights.size();
  if (choice.branches.empty() || (weights && weights != choice.branches.size())) {
    throw py::value_error("a choice needs branches, and no weights or one for each");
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
    return RandomCrop{at("size"), at("padding"), at("pad_if_needed"), at("border"), at("library")};
  }
  if (name == "RandomResizedCrop") {
    return RandomResizedCrop{at("size"),
                             at("scale"),
                             at("ratio"),
                             at("log_ratio"),
                             at("resampler"),
                             at("library"),
                             at("filters").filters()};
  }
  if (name == "Flip") return Flip{at("horizontal"), at("coin").coin()};
  if (name == "Params") return Params{field<std::string>(op, "values")};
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
                     at("zooms_area"),
                     at("filters").filters()};
  }
  if (name == "Affine") {
    return Affine{
        at("sampling"),         at("formula"),          at("angle").amount(),
        at("shift_x").amount(), at("shift_y").amount(), at("scale").amount(),
        at("shear_x").amount(), at("shear_y").amount(), field<std::optional<Pair>>(op, "centre"),
        at("expands"),          at("turns_exactly"),    at("filters").filters()};
  }
  if (name == "Warp") return warp_of(op);
  if (name == "Perspective") return Perspective{at("sampling"), at("distortion")};
  if (name == "Adjust")
    return Adjust{at("adjustment"), at("backend"), at("amount").amount(), at("is_idle"),
                  at("is_v2")};
  if (name == "Blur") return Blur{at("kernel"), at("sigma").amount(), at("floats")};
  if (name == "Erase")
    return Erase{at("scale"), at("log_ratio"), at("count"), at("paint"), at("library")};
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
