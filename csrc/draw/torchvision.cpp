// The draws of torchvision's transforms, v1 and v2.
#include "draw/draw.h"

namespace fastload::torchvision {
namespace {

// One attempt at a random box. Its ratio is width to height.
Size random_box(Size in, const std::array<double, 2>& scale, const std::array<double, 2>& log_ratio,
                TorchGenerator& torch) {
  const double area = static_cast<double>(in.area()) * torch.uniform(scale[0], scale[1]);
  const float logarithm = torch.uniform(log_ratio[0], log_ratio[1]);
  // torch's exp() may be a unit in the last place off, which matters only beside a tie.
  const double ratio = std::exp(double{logarithm}), error = 0x1p-22;
  const Size box = box_of(area, ratio * (1 - error));
  return box == box_of(area, ratio * (1 + error)) ? box : box_of(area, torch.calls->exp(logarithm));
}

}  // namespace

void draw(const RandomCrop& op, Drawing& out) {
  const Size in = padded_size(op, out.size());
  const int spare_x = in.width - op.size.width, spare_y = in.height - op.size.height;
  if (spare_x < 0 || spare_y < 0) throw Unfit{};
  const bool draws_both = op.library == Library::kTorchvisionV1 && (spare_x || spare_y);
  const auto corner = [&](int spare) {
    return spare || draws_both ? out.generators.torch().randint(spare + 1) : 0;
  };
  const int top = corner(spare_y);
  out.put(corner(spare_x), top);
}

void draw(const RandomResizedCrop& op, Drawing& out) {
  TorchGenerator& torch = out.generators.torch();
  const Size in = out.size();
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto [width, height] = random_box(in, op.scale, op.log_ratio, torch);
    if (width > 0 && width <= in.width && height > 0 && height <= in.height) {
      const int top = torch.randint(in.height - height + 1);
      return out.put(torch.randint(in.width - width + 1), top, width, height);
    }
  }
  put_central_box(op, out);
}

void draw(const Perspective& op, Drawing& out) {
  const auto [width, height] = out.size();
  const auto coordinate = [&](int side, bool is_far) {
    const int reach = static_cast<int>(op.distortion * (side / 2)) + 1;
    out.put((is_far ? side - reach : 0) + out.generators.torch().randint(reach));
  };
  for (int corner = 0; corner < 4; ++corner) {  // Clockwise, from the top left.
    coordinate(width, corner == 1 || corner == 2);
    coordinate(height, corner >= 2);
  }
}

void draw(const Erase& op, Drawing& out) {
  TorchGenerator& torch = out.generators.torch();
  const Size in = out.size();
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto [height, width] = random_box(in, op.scale, op.log_ratio, torch);
    if (width >= in.width || height >= in.height) continue;
    std::string noise;
    draw_noise(op.paint, {width, height}, out.generators, noise);
    const int top = torch.randint(in.height - height + 1);
    out.put(true, torch.randint(in.width - width + 1), width, top, height);
    out.params += noise;
    return;
  }
}

double draw(const UniformShift& shift, int side, TorchGenerator& torch) {
  return round_even(torch.uniform(-shift.share * side, shift.share * side));
}

double pixels(const BinShift& shift, int side, TorchCalls& torch) {
  if (!shift.bin) return 0;
  const double end = shift.share * side, exact = end * shift.bin / (shift.bins - 1);
  // torch's linspace() rounds in float32, which matters only beside a whole number.
  const bool is_tie = std::abs(exact - std::nearbyint(exact)) < end * 0x1p-20;
  return shift.sign * static_cast<int>(is_tie ? torch.linspace(end, shift.bins, shift.bin) : exact);
}

// The four branches are empty or hold one Adjust. The order is drawn before the amounts.
void color_jitter(const Choice& op, Drawing& out) {
  TorchGenerator& torch = out.generators.torch();
  const std::vector<int> order = torch.randperm(op.branches.size());
  std::vector<float> amounts;
  for (const std::vector<Operation>& branch : op.branches) {
    const auto* range =
        branch.empty() ? nullptr : &std::get<Uniform>(std::get<Adjust>(branch[0]).amount);
    amounts.push_back(range ? torch.uniform(range->low, range->high) : 0);
  }
  for (const int branch : order) {
    if (!op.branches[branch].empty()) out.put(branch, amounts[branch]);
  }
}

// v1's. A branch holds two Choices with a coin, whose own branches are for the two signs.
void auto_augment(const Choice& op, Drawing& out) {
  TorchGenerator& torch = out.generators.torch();
  const int branch = torch.randint(op.branches.size());
  const std::array<float, 2> chances{torch.rand(), torch.rand()};
  const std::array<int, 2> signs{torch.randint(2), torch.randint(2)};
  out.put(branch);
  for (size_t i = 0; i < op.branches[branch].size(); ++i) {
    const auto& step = std::get<Choice>(op.branches[branch][i]);
    if (chances.at(i) <= step.coin.value().threshold) out.run_branch(step, signs[i]);
    out.put(kEndOfChoice);
  }
}

}  // namespace fastload::torchvision
