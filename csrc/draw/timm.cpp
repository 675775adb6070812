// The draws of timm's transforms and policies.
#include "draw/draw.h"

namespace fastload::timm {

void draw(const RandomResizedCrop& op, Drawing& out) {
  PythonGenerator& python = out.generators.python();
  const Size in = out.size();
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = python.uniform(op.scale[0], op.scale[1]) * in.area();
    const auto [width, height] =
        box_of(area, std::exp(python.uniform(op.log_ratio[0], op.log_ratio[1])));
    if (width <= in.width && height <= in.height) {
      const int top = python.randint(0, in.height - height);
      return out.put(python.randint(0, in.width - width), top, width, height);
    }
  }
  put_central_box(op, out);
}

void draw(const KeepRatio& op, Drawing& out) {
  PythonGenerator& python = out.generators.python();
  double zoom = 1, stretch = 1;
  if (op.zoom_probability > 0 && python.random() < op.zoom_probability) {
    zoom = python.uniform(op.zoom[0], op.zoom[1]);
    if (op.zooms_area) zoom = 1 / std::sqrt(zoom);
  }
  if (op.stretch_probability > 0 && python.random() < op.stretch_probability) {
    stretch = std::sqrt(std::exp(python.uniform(std::log(op.stretch[0]), std::log(op.stretch[1]))));
  }
  out.put(zoom * stretch, zoom / stretch);
}

void draw(const Erase& op, Drawing& out) {
  PythonGenerator& python = out.generators.python();
  const Size in = out.size();
  const auto [least, most] = op.count;
  const int count = least == most ? least : python.randint(least, most);
  for (int box = 0; box < count; ++box) {
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = python.uniform(op.scale[0], op.scale[1]) * in.area() / count;
      const auto [height, width] =
          box_of(area, std::exp(python.uniform(op.log_ratio[0], op.log_ratio[1])));
      if (width >= in.width || height >= in.height) continue;
      const int top = python.randint(0, in.height - height);
      out.put(true, python.randint(0, in.width - width), width, top, height);
      draw_noise(op.paint, {width, height}, out.generators, out.params);
      break;
    }
  }
}

double draw(const Magnitude& magnitude, int side, PythonGenerator& python) {
  double level = magnitude.mean;
  if (magnitude.deviation > 0) {
    level = std::isinf(magnitude.deviation) ? python.uniform(0, level)
                                            : python.gauss(level, magnitude.deviation);
  }
  double value = std::max(0.0, std::min(level, magnitude.ceiling)) / 10 * magnitude.scale;
  if (magnitude.truncates) value = std::trunc(value);
  if (magnitude.negates && python.random() > 0.5) value = -value;
  value = std::max(magnitude.low, std::min(magnitude.offset + value, magnitude.high));
  switch (magnitude.use) {
    case MagnitudeUse::kTimesSide:
      return value * side;
    case MagnitudeUse::kComplement:
      return std::clamp(1 - value, 0.0, 1.0);
    case MagnitudeUse::kBlurRadius:
      return python.uniform(0.1, 2 * value);
    default:
      return value;
  }
}

}  // namespace fastload::timm
