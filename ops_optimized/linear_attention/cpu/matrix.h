// SPDX-License-Identifier: Apache-2.0
// Small fp32 matrices whose rows are padded with zeros to whole Floats.
#pragma once

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/common/cpu/memory.h"

namespace flbench::linear_attention {
inline namespace CPU_CAPABILITY {

using cpu::Floats;
using cpu::Scalars;
using cpu::Vec;

inline void read_floats(const void* data, DType dtype, int64_t at, int count, float* target) {
  cpu::dispatch_float(dtype, [&](auto tag) {
    at::vec::convert(static_cast<const typename decltype(tag)::Type*>(data) + at, target, count);
    return KernelResult{};
  });
}

inline void write_floats(void* data, DType dtype, int64_t at, int count, const float* source) {
  cpu::dispatch_float(dtype, [&](auto tag) {
    at::vec::convert(source, static_cast<typename decltype(tag)::Type*>(data) + at, count);
    return KernelResult{};
  });
}

class Matrix {
 public:
  Matrix(int rows, int columns)
      : rows_(rows),
        columns_(columns),
        parts_(static_cast<int>((columns + Floats::SIZE - 1) / Floats::SIZE)),
        values_(rows * pitch()) {}

  int columns() const { return columns_; }
  int64_t pitch() const { return parts_ * Floats::SIZE; }
  float* operator[](int row) { return values_.data() + row * pitch(); }
  Scalars scalars() { return {values_.data(), pitch(), 1}; }
  void clear() { values_.clear(); }

  /// A row's registers, up to the last that holds a column.
  Vec* registers(int row) { return reinterpret_cast<Vec*>((*this)[row]); }
  int register_count() const { return (columns_ + Vec::size() - 1) / Vec::size(); }

  /// Null gives zeros.
  void read(const float* source, int64_t at) {
    if (source == nullptr) return clear();
    for (int row = 0; row < rows_; ++row)
      std::copy_n(source + at + row * columns_, columns_, (*this)[row]);
  }

  void write(float* target, int64_t at) {
    for (int row = 0; target != nullptr && row < rows_; ++row)
      std::copy_n((*this)[row], columns_, target + at + row * columns_);
  }

  /// `count` rows from `first` become, or gain, `a` times `depth` rows of `b` from `b_first`.
  void matmul_rows(int first, int count, Scalars a, Matrix& b, int b_first, int depth,
                   bool accumulate) {
    for (int part = 0; part < parts_; ++part) {
      cpu::gemm(a, {&b.values_[b_first * parts_ + part], parts_}, count, depth,
                {&values_[first * parts_ + part], parts_}, accumulate);
    }
  }
  void set_matmul(Scalars a, Matrix& b) { matmul_rows(0, rows_, a, b, 0, b.rows_, false); }
  void add_matmul(Scalars a, Matrix& b) { matmul_rows(0, rows_, a, b, 0, b.rows_, true); }

  void set_transpose(Matrix& other) {
    at::vec::transpose_mxn<float>(other[0], other.pitch(), (*this)[0], pitch(), columns_, rows_);
  }

  void scale_row(int row, float factor) {
    for (int r = 0; r < register_count(); ++r) registers(row)[r] *= Vec(factor);
  }

  /// A row gains `factor` times one of `other`.
  void add_to_row(int row, float factor, Matrix& other, int other_row) {
    for (int r = 0; r < register_count(); ++r)
      registers(row)[r] += Vec(factor) * other.registers(other_row)[r];
  }

  float dot(int row, Matrix& other, int other_row) {
    Vec sum(0);
    for (int r = 0; r < register_count(); ++r)
      sum += registers(row)[r] * other.registers(other_row)[r];
    return at::vec::vec_reduce_all<float>(std::plus<>(), sum);
  }

 private:
  int rows_, columns_, parts_;
  cpu::Buffer values_;
};

/// While it lives, this thread flushes subnormal numbers to zero. Cumulative decays pass through
/// them, where a multiplication can take a hundred times as long.
class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
#ifdef __SSE__
  FlushSubnormals() { _mm_setcsr(before_ | 0x8040U); }
  ~FlushSubnormals() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
#else
  FlushSubnormals() = default;
#endif
};

}  // namespace CPU_CAPABILITY
}  // namespace flbench::linear_attention
