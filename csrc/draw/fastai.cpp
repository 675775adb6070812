// The draws of fastai's item transforms.
#include "draw/draw.h"

namespace fastload::fastai {

void draw(const RandomResizedCrop& op, Drawing& out) {
  PythonGenerator& python = out.generators.python();
  const Size in = out.size();
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = python.uniform(op.scale[0], op.scale[1]) * in.width * in.height;
    const auto [width, height] =
        box_of(area, std::exp(python.uniform(op.log_ratio[0], op.log_ratio[1])));
    if (width <= in.width && height <= in.height) {
      const int left = python.randint(0, in.width - width);
      return out.put(left, python.randint(0, in.height - height), width, height);
    }
  }
  put_central_box(op, out);
}

void draw(const Frame& op, Drawing& out) {
  PythonGenerator& python = out.generators.python();
  const Size in = out.size();
  for (const int spare : {in.width - op.size.width, in.height - op.size.height}) {
    out.put(spare < 0 ? python.randint(spare, -1) : python.randint(0, spare));
  }
}

void draw(const Fit&, Drawing& out) {
  for (int axis = 0; axis < 2; ++axis) out.put(out.generators.python().random());
}

}  // namespace fastload::fastai
