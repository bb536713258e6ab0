// Serves <cupy/complex.cuh> where CuPy is not installed, with the CUDA C++ library's complex type.
// Argument-dependent lookup finds its functions: abs, conj, exp and the rest.
#pragma once
#include <cuda/std/complex>

using cuda::std::complex;

namespace thrust {
using cuda::std::abs;
using cuda::std::arg;
using cuda::std::complex;
using cuda::std::conj;
using cuda::std::exp;
using cuda::std::log;
using cuda::std::norm;
using cuda::std::polar;
using cuda::std::pow;
using cuda::std::sqrt;
}

template <typename T> __device__ bool isnan(complex<T> z) {
    return isnan(z.real()) || isnan(z.imag());
}

template <typename T> __device__ bool isinf(complex<T> z) {
    return isinf(z.real()) || isinf(z.imag());
}

template <typename T> __device__ bool isfinite(complex<T> z) {
    return isfinite(z.real()) && isfinite(z.imag());
}
