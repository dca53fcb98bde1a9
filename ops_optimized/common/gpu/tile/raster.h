// SPDX-License-Identifier: Apache-2.0
// The order in which a grid takes a matrix's tiles. They are numbered within bands, so that those
// which run together share their rows of a and their columns of b in L2. The numbers run across the
// matrix's shorter side, so that neighbouring SMs read the same lines of the larger operand. On
// Hopper that alone can save a quarter of the time.
#pragma once

#include "flbench/kernel.h"

namespace flbench::gpu::tile {

/// Divides a number from 0 to 2^31 by a multiplication. A GPU has no instruction for division, and
/// a few of its routines in a row delay a kernel's first load by a microsecond.
class Divisor {
 public:
  Divisor() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): it stands for an int
  FLBENCH_HOST_DEVICE Divisor(int value) : value_(value) {
    while (int64_t{1} << shift_ < value) ++shift_;
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32U) / value + 1);
  }

  // NOLINTNEXTLINE(google-explicit-constructor)
  FLBENCH_HOST_DEVICE operator int() const { return value_; }

  FLBENCH_HOST_DEVICE friend int operator/(int number, const Divisor& divisor) {
    const auto own = static_cast<uint32_t>(number);
    const auto high = static_cast<uint32_t>(uint64_t{own} * divisor.multiplier_ >> 32U);
    return static_cast<int>((high + own) >> divisor.shift_);
  }

 private:
  int value_ = 1;
  uint32_t multiplier_ = 1, shift_ = 0;
};

/// `Int` is int, or Divisor where the host makes the raster and a kernel uses it.
template <class Int>
class Raster {
 public:
  struct Place {
    int down, across;
  };

  /// For `down` by `across` tiles of `rows` by `columns` each.
  FLBENCH_HOST_DEVICE Raster(int down, int across, int rows, int columns)
      : Raster(int64_t{across} * columns < int64_t{down} * rows && across <= BAND / columns, down,
               across, rows, columns) {}

  FLBENCH_HOST_DEVICE Place locate(int index) const {
    const int band = index / band_tiles_;
    const int within = index - band * band_tiles_;
    const Int breadth = band < whole_bands_ ? breadth_ : last_breadth_;
    const int slow = within / breadth;
    const int fast = band * breadth_ + within - slow * breadth;
    return is_row_major_ ? Place{slow, fast} : Place{fast, slow};
  }

 private:
  static constexpr int BAND = 2048;

  FLBENCH_HOST_DEVICE Raster(bool is_row_major, int down, int across, int rows, int columns)
      : is_row_major_(is_row_major) {
    const int fast = is_row_major ? across : down;
    const int most = BAND / (is_row_major ? columns : rows);
    const int breadth = fast < most ? fast : most;
    breadth_ = breadth;
    whole_bands_ = fast / breadth;
    last_breadth_ = fast % breadth > 0 ? fast % breadth : breadth;
    band_tiles_ = breadth * (is_row_major ? down : across);
  }

  bool is_row_major_;
  int whole_bands_;
  Int breadth_, last_breadth_, band_tiles_;
};

}  // namespace flbench::gpu::tile
