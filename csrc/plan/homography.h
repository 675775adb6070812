// The matrices of warps. A pixel's centre is half a unit from its corner.
#pragma once

#include <array>

#include "base/image.h"

namespace fastload {

using Homography = std::array<double, 9>;  // Row by row.
using Point = std::array<double, 2>;       // x, y.

Homography product(const Homography& a, const Homography& b);

// The next three lead from the result back to the image. Each has its library's order of
// operations, because a warp's pixels depend on the last bit. Angles are in degrees.

// That of Pillow's rotate(), which turns anticlockwise.
Homography pillow_rotation(double angle, Point centre);

// Those of torchvision's two affine() functions, which turn clockwise.
Homography torchvision_v1_affine(double angle, Point shift, double scale, Point shear,
                                 Point centre);
Homography torchvision_v2_affine(double angle, Point shift, double scale, Point shear,
                                 Point centre);

// An affine matrix whose result starts at `corner` of the present one.
Homography starting_at(const Homography& matrix, Point corner);

// The size that holds all of an image of `size` after the affine `matrix`, which leads back to it.
Size bounds(const Homography& matrix, Size size, double tolerance);

// Takes each corner of `from` to that of `to`. Both go round in the same direction. The terms are
// rounded to floats, as torchvision's are.
Homography between(const std::array<Point, 4>& from, const std::array<Point, 4>& to);

// Pillow's nearest neighbour has 16 bits after the point, for a rotation or a shear that they hold.
// The matrix is affine. The terms take whole positions in an output of this size, modulo 2^32.
using FixedPoint = std::array<int32_t, 6>;
std::optional<FixedPoint> in_fixed_point(const Homography& m, Size out);

}  // namespace fastload
