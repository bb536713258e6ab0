// C++ as CUDA's standard library and templates write it.
#include <cuda/std/array>
#include <cuda/std/bit>
#include <cuda/std/complex>
#include <cuda/std/limits>
#include <cuda/std/optional>
#include <cuda/std/span>
#include <cuda/std/tuple>
namespace cs = cuda::std;

// launch(1, 64, ints(f32, -99, 99, n=128), ints(f64, -99, 99, n=128), out(f32, 4), out(f64, 4))
KERNEL complex_numbers(const cs::complex<float>* x, const cs::complex<double>* y,
                       cs::complex<float>* out, cs::complex<double>* wide) {
  auto a = x[gid()], b = x[63 - gid()];
  auto c = y[gid()], d = y[63 - gid()];
  put(out, a * b + conj(a), norm(a) - b);
  put(wide, c * d, c / cs::complex<double>(0, 4));
}

// launch(1, 64, ints(i32, -50, 50, n=320), out(i32, 3))
__device__ __noinline__ cs::optional<cs::tuple<int, short>> first_above(cs::span<int> row, int t) {
  for (short k = 0; k < row.size(); k++)
    if (row[k] > t) return cs::tuple(row[k], k);
  return {};
}
KERNEL spans_tuples_and_optionals(const int* x, int* out) {
  cs::array<int, 5> row;
  for (int k = 0; k < 5; k++) row[k] = x[5 * gid() + k];
  auto found = first_above(row, 30);
  auto [value, at] = found.value_or(cs::tuple(cs::numeric_limits<int>::min(), short(-1)));
  put(out, found.has_value(), value, at);
}

// launch(3, 128, edges(u64), out(u64, 7))
KERNEL standard_bit_functions(const u64* x, u64* out) {
  u64 a = x[gid()];
  put(out, cs::rotl(u32(a), gid()), cs::rotr(u16(a), gid()), cs::bit_width(a), cs::bit_floor(a),
      cs::countr_one(u8(a)), cs::byteswap(a), cs::bit_cast<u32>(float(u16(a))));
}
