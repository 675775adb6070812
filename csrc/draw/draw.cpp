#include "draw/draw.h"

#include "plan/erase.h"

namespace fastload {
namespace {

bool toss(const Coin& coin, Generators& generators) {
  const double value = coin.is_pythons ? generators.python().random() : generators.torch().rand();
  return coin.inclusive ? value <= coin.threshold : value < coin.threshold;
}

// `side` is the image's along the amount's axis, if it has one.
void draw(const Amount& amount, int side, Drawing& out) {
  Generators& generators = out.generators;
  if (const auto* range = std::get_if<Uniform>(&amount)) {
    out.put(generators.torch().uniform(range->low, range->high));
  } else if (const auto* shift = std::get_if<UniformShift>(&amount)) {
    out.put(torchvision::draw(*shift, side, generators.torch()));
  } else if (const auto* bin = std::get_if<BinShift>(&amount)) {
    out.put(torchvision::pixels(*bin, side, *generators.torch().calls));
  } else if (const auto* magnitude = std::get_if<Magnitude>(&amount)) {
    out.put(timm::draw(*magnitude, side, generators.python()));
  }
}

void draw(const std::vector<Filter>& filters, Drawing& out) {
  if (!filters.empty()) out.put(out.generators.python().randrange(filters.size()));
}

template <typename Fixed>
void draw_params(const Fixed&, Drawing&) {}

void draw_params(const Flip& op, Drawing& out) {
  if (op.coin) out.put(toss(*op.coin, out.generators));
}

void draw_params(const RandomResizedCrop& op, Drawing& out) {
  op.library == Library::kTimm     ? timm::draw(op, out)
  : op.library == Library::kFastai ? fastai::draw(op, out)
                                   : torchvision::draw(op, out);
  draw(op.filters, out);
}

void draw_params(const KeepRatio& op, Drawing& out) {
  if (op.is_random()) timm::draw(op, out);
  draw(op.filters, out);
}

void draw_params(const Affine& op, Drawing& out) {
  draw(op.angle, 0, out);
  draw(op.shift_x, out.size().width, out);
  draw(op.shift_y, out.size().height, out);
  for (const Amount* amount : {&op.scale, &op.shear_x, &op.shear_y}) draw(*amount, 0, out);
  draw(op.filters, out);
}

void draw_params(const Erase& op, Drawing& out) {
  op.library == Library::kTimm ? timm::draw(op, out) : torchvision::draw(op, out);
  out.put(false);
}

void draw_params(const RandomCrop& op, Drawing& out) { torchvision::draw(op, out); }
void draw_params(const Perspective& op, Drawing& out) { torchvision::draw(op, out); }
void draw_params(const Frame& op, Drawing& out) { op.random ? fastai::draw(op, out) : void(); }
void draw_params(const Fit& op, Drawing& out) { op.random ? fastai::draw(op, out) : void(); }
void draw_params(const Adjust& op, Drawing& out) { draw(op.amount, 0, out); }
void draw_params(const Blur& op, Drawing& out) { draw(op.sigma, 0, out); }

void run_choice(const Choice& op, Drawing& out) {
  Generators& generators = out.generators;
  const int count = op.branches.size();
  const auto run_all = [&](const std::vector<int>& branches) {
    for (const int branch : branches) out.run_branch(op, branch);
  };
  switch (op.selection) {
    case Selection::kCoin:
      return out.run_branch(op, !toss(op.coin.value(), generators));
    case Selection::kTorchRandint:
      for (int i = 0; i < op.count; ++i) out.run_branch(op, generators.torch().randint(count));
      return;
    case Selection::kTorchRandperm:
      return run_all(generators.torch().randperm(count));
    case Selection::kTorchMultinomial: {
      TorchGenerator& torch = generators.torch();
      return out.run_branch(op, torch.calls->multinomial(torch.twister, op.weights));
    }
    case Selection::kPythonChoice:
      return out.run_branch(op, generators.python().randrange(count));
    case Selection::kPythonChoices:
      return out.run_branch(op, generators.python().choices(count, op.weights));
    case Selection::kPythonShuffle:
      return run_all(generators.python().shuffle(count));
    case Selection::kNumpyChoice:
      return run_all(generators.numpy().choice(count, op.count, op.weights));
    case Selection::kColorJitter:
      return torchvision::color_jitter(op, out);
    case Selection::kAutoAugment:
      return torchvision::auto_augment(op, out);
  }
}

// A later draw may depend on the image's size, so each operation is applied as it is drawn.
void run(const AnyOperation& any, Drawing& out) {
  if (const auto* choice = std::get_if<Choice>(&any)) {
    run_choice(*choice, out);
    return out.put(kEndOfChoice);
  }
  const size_t start = out.params.size();
  std::visit([&](const auto& op) { draw_params(op, out); }, any);
  out.apply(any, start);
}

}  // namespace

void Drawing::run_branch(const Choice& choice, int branch) {
  put(branch);
  for (const Operation& op : choice.branches.at(branch)) run(op, *this);
}

void Drawing::apply(const AnyOperation& op, size_t start) {
  const auto* all = reinterpret_cast<const uint8_t*>(params.data());
  image.params = ParamReader({all + start, params.size() - start});
  apply_any(op, image);
}

void put_central_box(const RandomResizedCrop& op, Drawing& out) {
  const Size in = out.size();
  const double ratio = static_cast<double>(in.width) / in.height;
  const auto whole = [&](double side) {
    return round_even(op.library == Library::kFastai ? std::trunc(side) : side);
  };
  Size box = in;
  if (ratio < op.ratio[0]) box.height = whole(in.width / op.ratio[0]);
  if (ratio > op.ratio[1]) box.width = whole(in.height * op.ratio[1]);
  out.put((in.width - box.width) / 2, (in.height - box.height) / 2, box.width, box.height);
}

void draw_noise(const Paint& paint, Size box, Generators& generators, std::string& floats) {
  if (const size_t count = noise_count(paint, box)) {
    generators.torch().calls->normal(generators.torch().twister, count, floats);
  }
}

Size draw(const std::vector<Operation>& compiled, Size source, Generators& generators,
          std::string& params) {
  thread_local Plan plan;
  Builder image(plan, source);
  Drawing out{generators, params, image};
  params.clear();
  out.put(source.width, source.height);
  for (const Operation& op : compiled) run(op, out);
  return image.size();
}

}  // namespace fastload
