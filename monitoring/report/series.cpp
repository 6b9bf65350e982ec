#include "monitoring/report/series.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {

void Series::Stretch::absorb(const Stretch& later) {
  if (later.finite > 0 && (finite == 0 || later.lowest.value < lowest.value)) lowest = later.lowest;
  if (later.finite > 0 && (finite == 0 || later.highest.value > highest.value)) highest = later.highest;
  if (not_finite_at < 0) not_finite_at = later.not_finite_at;
  finite += later.finite;
  sum += later.sum;
}

void Series::add(int64_t step, double value) {
  last_ = {step, value};
  if (added_++ == 0) first_ = last_;
  append(std::isfinite(value) ? Stretch{last_, last_, 1, value} : Stretch{.not_finite_at = step});
  while (std::ssize(stretches_) > most_stretches_) {
    length_ *= 2;
    for (const Stretch& stretch : std::exchange(stretches_, {})) append(stretch);
  }
}

void Series::append(const Stretch& stretch) {
  if (!stretches_.empty() && stretches_.back().some_step() / length_ == stretch.some_step() / length_) {
    stretches_.back().absorb(stretch);
  } else {
    stretches_.push_back(stretch);
  }
}

std::vector<Series::Point> Series::points() const {
  std::vector<Point> points;
  for (const Stretch& stretch : stretches_) {
    const double mean = stretch.finite > 0 ? stretch.sum / static_cast<double>(stretch.finite) : NAN;
    const auto keep = [&](const Point& point) { points.push_back({point.step, point.value, mean}); };
    if (&stretch == &stretches_.front()) keep(first_);
    if (&stretch == &stretches_.back()) keep(last_);
    if (stretch.not_finite_at >= 0) keep({stretch.not_finite_at, NAN});
    if (stretch.finite == 0) continue;
    keep(stretch.lowest);
    keep(stretch.highest);
  }
  std::ranges::sort(points, {}, &Point::step);
  points.erase(std::ranges::unique(points, {}, &Point::step).begin(), points.end());
  return points;
}

std::vector<Series::Point> Series::peaks() const {
  std::vector<Point> peaks(stretches_.size());
  std::ranges::transform(stretches_, peaks.begin(), [](const Stretch& stretch) {
    return stretch.not_finite_at >= 0 ? Point{stretch.not_finite_at, NAN} : stretch.highest;
  });
  return peaks;
}

}  // namespace lockstep
