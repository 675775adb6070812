#include "plan/homography.h"

#include <algorithm>
#include <cmath>

namespace fastload {
namespace {

// The inverse, but for a factor, which a homography does not depend on.
Homography adjugate(const Homography& m) {
  Homography result;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      const auto at = [&](int vertical, int horizontal) {
        return m[(j + vertical) % 3 * 3 + (i + horizontal) % 3];
      };
      result[i * 3 + j] = at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1);
    }
  }
  return result;
}

// Takes the three axes to the first three corners, and their sum to the fourth.
Homography onto(const std::array<Point, 4>& corners) {
  Homography m{corners[0][0],
               corners[1][0],
               corners[2][0],
               corners[0][1],
               corners[1][1],
               corners[2][1],
               1,
               1,
               1};
  const Homography inverse = adjugate(m);
  for (int i = 0; i < 3; ++i) {
    const double* row = &inverse[i * 3];
    const double weight = row[0] * corners[3][0] + row[1] * corners[3][1] + row[2];
    for (int j = 0; j < 3; ++j) m[j * 3 + i] *= weight;
  }
  return m;
}

double radians(double degrees) { return degrees * (M_PI / 180); }

// Python's round(value, 15), for a sine or a cosine. It gives a quarter turn true zeros.
double to_15_places(double value) {
  const double scaled = value * 1e15, error = std::fma(value, 1e15, -scaled);
  const bool only_seems_a_tie = scaled - std::floor(scaled) == 0.5 && error != 0;
  return std::nearbyint(only_seems_a_tie ? scaled + std::copysign(0.5, error) : scaled) / 1e15;
}

Point applied(const Homography& m, Point point) {
  const auto [x, y] = point;
  return {m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]};
}

// With this linear part, and taking `from` to `to`.
Homography anchored(const std::array<double, 4>& linear, Point from, Point to) {
  const auto [a, b, c, d] = linear;
  const auto [x, y] = applied({a, b, 0, c, d, 0}, {-from[0], -from[1]});
  return {a, b, x + to[0], c, d, y + to[1], 0, 0, 1};
}

}  // namespace

Homography product(const Homography& a, const Homography& b) {
  Homography result{};
  for (int i = 0; i < 9; ++i) {
    for (int k = 0; k < 3; ++k) result[i] += a[i / 3 * 3 + k] * b[k * 3 + i % 3];
  }
  return result;
}

Homography pillow_rotation(double angle, Point centre) {
  const double turn = std::fmod(angle, 360), back = -radians(turn < 0 ? turn + 360 : turn);
  const double cos = to_15_places(std::cos(back)), sin = to_15_places(std::sin(back));
  return anchored({cos, sin, -sin, cos}, centre, centre);
}

Homography torchvision_v1_affine(double angle, Point shift, double scale, Point shear,
                                 Point centre) {
  const double turn = radians(angle), slope = std::tan(radians(shear[0])), lean = radians(shear[1]);
  const double cos = std::cos(turn - lean), sin = std::sin(turn - lean), stretch = std::cos(lean);
  return anchored({(std::cos(turn) - sin * slope / stretch) / scale,
                   (std::sin(turn) + cos * slope / stretch) / scale, -sin / stretch / scale,
                   cos / stretch / scale},
                  {centre[0] + shift[0], centre[1] + shift[1]}, centre);
}

Homography torchvision_v2_affine(double angle, Point shift, double scale, Point shear,
                                 Point centre) {
  const double turn = radians(angle), slope = std::tan(radians(shear[0])), lean = radians(shear[1]);
  const double cos = std::cos(turn - lean) / std::cos(lean);
  const double sin = std::sin(turn - lean) / std::cos(lean);
  const double a = (std::cos(turn) - sin * slope) / scale,
               b = (std::sin(turn) + cos * slope) / scale;
  const double c = -sin / scale, d = cos / scale;
  const double x = centre[0] + shift[0], y = centre[1] + shift[1];
  return {a, b, centre[0] - a * x - b * y, c, d, centre[1] - c * x - d * y, 0, 0, 1};
}

Homography starting_at(const Homography& m, Point corner) {
  const auto [x, y] = applied(m, corner);
  return {m[0], m[1], x, m[3], m[4], y, 0, 0, 1};
}

Size bounds(const Homography& m, Size size, double tolerance) {
  const auto extent = [&](const double* row) {
    const double x = row[0] * size.width, y = row[1] * size.height;
    const double low = std::min(x, 0.0) + std::min(y, 0.0) + row[2];
    const double high = std::max(x, 0.0) + std::max(y, 0.0) + row[2];
    return static_cast<int>(std::ceil(high - tolerance) - std::floor(low + tolerance));
  };
  return {extent(&m[0]), extent(&m[3])};
}

Homography between(const std::array<Point, 4>& from, const std::array<Point, 4>& to) {
  Homography result = product(onto(to), adjugate(onto(from)));
  const double last = result[8];
  for (double& value : result) value = static_cast<float>(value / last);
  return result;
}

std::optional<FixedPoint> in_fixed_point(const Homography& m, Size out) {
  if (m[1] == 0 && m[3] == 0) return {};
  for (const double x : {0, out.width}) {
    for (const double y : {0, out.height}) {
      const Point corner = applied(m, {x, y});
      if (!(std::abs(corner[0]) < 32768 && std::abs(corner[1]) < 32768)) return {};
    }
  }
  FixedPoint terms;
  for (int i = 0; i < 6; ++i) {
    const double term = i % 3 < 2 ? m[i] : m[i] + m[i - 2] * 0.5 + m[i - 1] * 0.5;
    terms[i] = static_cast<int32_t>(static_cast<int64_t>(std::floor(term * 65536 + 0.5)));
  }
  return terms;
}

}  // namespace fastload
