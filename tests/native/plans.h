// Random compiled transforms, and the plans that they give for random images.
#pragma once

#include <algorithm>

#include "check.h"
#include "draws.h"

using namespace fastload;
using check::between;

inline Size some_size() { return {between(1, 70), between(1, 70)}; }

inline Resampler some_resampler() {
  constexpr Arithmetic kInBytes[] = {Arithmetic::kBytes, Arithmetic::kBytes, Arithmetic::kBytes,
                                     Arithmetic::kRoundedFloats};
  switch (between(0, 11)) {
    case 0:
      return {Filter::kNearestOpenCv};
    case 1:
      return {Filter::kArea};
    case 2:
    case 3:
      return {between(0, 1) ? Filter::kBilinear : Filter::kBicubic, false, Arithmetic::kOpenCv};
  }
  return {static_cast<Filter>(between(0, 5)), between(0, 3) > 0, kInBytes[between(0, 3)],
          static_cast<DownFirst>(between(0, 2)), between(0, 1) == 1};
}

inline Amount some_amount(double low, double high) { return Uniform{low, high}; }

// One that only scales, that shears, that is too steep for fixed point, or that has a horizon.
inline std::vector<double> some_matrix() {
  const auto term = [](int most) { return between(-10 * most, 10 * most) / 10.0; };
  std::vector<double> matrix{term(2), 0, term(40), 0, term(2), term(40)};
  const int kind = between(0, 3);
  if (kind) matrix[1] = term(kind == 2 ? 40000 : 1);
  if (kind == 3) matrix.insert(matrix.end(), {term(1), term(1)});
  return matrix;
}

inline Operation some_augmentation(bool in_floats) {
  const auto backend = in_floats ? Backend::kFloats : static_cast<Backend>(between(0, 1));
  constexpr Filter kFilters[] = {Filter::kNearestPillow, Filter::kBilinear, Filter::kBicubic};
  const Sampling sampling{
      kFilters[between(0, backend == Backend::kPillow ? 2 : 1)], backend, {9, 99, 199}};
  switch (between(0, in_floats ? 7 : 10)) {
    case 0:
      return Affine{sampling,
                    static_cast<MatrixFormula>(between(1, 3)),
                    some_amount(-180, 180),
                    UniformShift{2},
                    BinShift{0.45, between(0, 9), 10, -1},
                    some_amount(0.01, 3),
                    some_amount(-89, 89),
                    Magnitude{5, 3, 10, 30, false, true, 0, -30, 30}};
    case 1:
      return Affine{
          sampling, MatrixFormula::kRotation, some_amount(-180, 180), 0.0, 0.0, 1.0, 0.0, 0.0, {},
          true};
    case 2:
      if (between(0, 1)) return Perspective{sampling, 1};
      return Warp{some_matrix(), some_size(), sampling};
    case 3:
      return Blur{between(0, 1) ? Size{} : Size{2 * between(0, 5) + 1, 3}, some_amount(0.01, 9),
                  in_floats};
    case 4:
      return Erase{{0, 0.5},
                   {-1, 1},
                   {1, 3},
                   {{9, 99, 199},
                    static_cast<Noise>(between(0, in_floats ? 2 : 0)),
                    in_floats,
                    between(0, 1) == 1,
                    {},
                    {0.1, 0.2, 0.3}},
                   between(0, 1) ? Library::kTimm : Library::kTorchvisionV1};
    case 5:
      return Transpose{};
    case 8: {
      const std::vector<uint8_t> table = check::noise(3 * 256);
      return LookUp{{between(0, 2), between(0, 2), between(0, 2)}, {table.begin(), table.end()}};
    }
    case 9:
      return ShiftHsv{{between(0, 179), between(-99, 99), between(-99, 99)}};
    case 10:
      return Fill{{{between(0, 20), between(0, 20), between(20, 99), between(20, 99)}},
                  {{1, 2, 3}}};
    default:
      return Adjust{static_cast<Adjustment>(between(0, 10)), backend, some_amount(0, 3)};
  }
}

inline Operation some_operation() {
  const Border border{static_cast<BorderMode>(between(0, 3)), {9, 99, 199}};
  switch (between(0, 13)) {
    case 0:
      return Resize{some_size(), 0, 0, some_resampler()};
    case 1:
      return Resize{{}, between(1, 40), 90, some_resampler()};
    case 2:
      return CenterCrop{some_size(), {}};
    case 3:
      return RandomCrop{some_size(),
                        {between(0, 9), between(0, 9), between(0, 40), 2},
                        true,
                        border,
                        static_cast<Library>(between(0, 1))};
    case 4: {
      RandomResizedCrop crop = random_crop(some_size(), some_resampler());
      crop.library = static_cast<Library>(between(0, 3));
      return crop;
    }
    case 5:
      return Fit{some_size(), some_resampler(), border, between(0, 1) == 1, true};
    case 6:
      return Frame{some_size(), border, between(0, 1) == 1};
    case 7:
      return Choice{{{some_operation()}, {some_augmentation(false)}, {}},
                    static_cast<Selection>(between(0, 7)),
                    2,
                    {2, 1, 1},
                    Coin{}};
    case 8:
    case 9:
      return Flip{between(0, 1) == 1, Coin{between(0, 1) == 1, 0.7}};
    default:
      return some_augmentation(false);
  }
}

inline std::vector<Operation> some_recipe() {
  std::vector<Operation> compiled(between(0, 4));
  std::generate(compiled.begin(), compiled.end(), some_operation);
  return compiled;
}

template <typename Check>
void for_many_plans(Check check) {
  for (uint64_t position = 0; position < 4000; ++position) {
    const Size size = some_size();
    const std::vector<Operation> compiled = some_recipe();
    Plan plan;
    try {
      draw_plan(compiled, position, size, plan);
    } catch (const Unfit&) {
      continue;
    }
    check(plan, check::noise(3 * size.area()), size);
  }
}
