// How the libraries draw their random choices. fastload/_ir/chance.py documents the fields.
#pragma once

#include <variant>

namespace fastload {

enum class Library { kTorchvisionV1, kTorchvisionV2, kTimm, kFastai };

struct Coin {
  bool is_pythons = false;
  double threshold = 0.5;
  bool inclusive = false;
};

enum class Selection {
  kCoin,
  kTorchRandint,
  kTorchRandperm,
  kTorchMultinomial,
  kPythonChoice,
  kPythonChoices,
  kPythonShuffle,
  kNumpyChoice,
  kColorJitter,
  kAutoAugment,
};

struct Uniform {
  double low = 0, high = 1;
};

struct UniformShift {
  double share = 0;
};

struct BinShift {
  double share = 0;
  int bin = 0, bins = 1, sign = 1;
};

enum class MagnitudeUse { kAsItIs, kTimesSide, kComplement, kBlurRadius };

struct Magnitude {
  double mean = 0, deviation = 0, ceiling = 10, scale = 1;
  bool truncates = false, negates = false;
  double offset = 0, low = 0, high = 0;
  MagnitudeUse use = MagnitudeUse::kAsItIs;
};

using Amount = std::variant<double, Uniform, UniformShift, BinShift, Magnitude>;

}  // namespace fastload
