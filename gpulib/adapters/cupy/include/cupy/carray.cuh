// What the code of an ElementwiseKernel or a ReductionKernel may use, under CuPy's names.
// It serves where CuPy is not installed.
// generated.py packs the two structs, so their members must keep their order.
#pragma once
#include <cuda_fp16.h>
#include <cupy/complex.cuh>

#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif

#define CUPY_FOR(i, n) \
    for (ptrdiff_t i = (ptrdiff_t)blockIdx.x * blockDim.x + threadIdx.x; i < (n); \
         i += (ptrdiff_t)gridDim.x * blockDim.x)

// A half that computes as a float.
struct float16 {
    __half stored;

    float16() = default;
    __device__ float16(float value) : stored(value) {}
    template <typename T> explicit __device__ float16(T value) : stored((float)value) {}
    __device__ operator float() const { return __half2float(stored); }
    __device__ float16 operator-() const { return -(float)*this; }
    template <typename T> __device__ float16& operator=(T value) { return *this = float16(value); }
    template <typename T> __device__ float16& operator+=(T value) { return *this = *this + value; }
    template <typename T> __device__ float16& operator-=(T value) { return *this = *this - value; }
    template <typename T> __device__ float16& operator*=(T value) { return *this = *this * value; }
    template <typename T> __device__ float16& operator/=(T value) { return *this = *this / value; }
};

__device__ inline float16 min(float16 x, float16 y) { return fminf(x, y); }
__device__ inline float16 max(float16 x, float16 y) { return fmaxf(x, y); }
__device__ inline float16 atomicAdd(float16* sum, float16 value) {
    return __half2float(atomicAdd(&sum->stored, value.stored));
}
__device__ inline long long atomicAdd(long long* sum, long long value) {
    return atomicAdd((unsigned long long*)sum, (unsigned long long)value);
}

template <typename T> __device__ T _floor_divide(T x, T y) {
    if (T(0.5) != 0) return floor(x / (double)y);  // a floating type
    return y == 0 ? 0 : x / y - ((x < 0) != (y < 0) && x / y * y != x);
}

typedef unsigned long long Bits64;

// Stores `pick(old, value)` by compare-and-swap. `Bits` is the integer type of T's size.
template <typename Bits, typename T, typename Pick>
__device__ T atomic_pick(T* place, T value, Pick pick) {
    Bits seen = atomicAdd((Bits*)place, (Bits)0), expected;
    T old;
    do {
        expected = seen;
        memcpy(&old, &expected, sizeof old);
        T picked = pick(old, value);
        Bits wanted;
        memcpy(&wanted, &picked, sizeof wanted);
        seen = atomicCAS((Bits*)place, expected, wanted);
    } while (seen != expected);
    return old;
}
__device__ inline float atomicMax(float* place, float value) {
    return atomic_pick<unsigned>(place, value, [](float x, float y) { return fmaxf(x, y); });
}
__device__ inline float atomicMin(float* place, float value) {
    return atomic_pick<unsigned>(place, value, [](float x, float y) { return fminf(x, y); });
}
__device__ inline double atomicMax(double* place, double value) {
    return atomic_pick<Bits64>(place, value, [](double x, double y) { return fmax(x, y); });
}
__device__ inline double atomicMin(double* place, double value) {
    return atomic_pick<Bits64>(place, value, [](double x, double y) { return fmin(x, y); });
}

template <typename T, int NDIM, bool IN_ORDER = false, bool NARROW_INDEX = false>
struct CArray {
    static const int ndim = NDIM;
    static const bool c_contiguous = IN_ORDER;

    T* data_;
    ptrdiff_t size_, shape_[NDIM ? NDIM : 1], strides_[NDIM ? NDIM : 1];  // strides are in bytes

    __device__ ptrdiff_t size() const { return size_; }
    __device__ const ptrdiff_t* shape() const { return shape_; }
    __device__ const ptrdiff_t* strides() const { return strides_; }

    // By one index for each axis.
    template <typename Int, int N> __device__ T& operator[](const Int (&index)[N]) const {
        ptrdiff_t offset = 0;
        for (int axis = 0; axis < NDIM; axis++) offset += index[axis] * strides_[axis];
        return *(T*)((char*)data_ + offset);
    }

    // By position in C order. One that is too large leaves the array, and does not wrap around.
    __device__ T& operator[](ptrdiff_t position) const {
        if (IN_ORDER) return data_[position];
        ptrdiff_t offset = 0;
        for (int axis = NDIM - 1; axis > 0; axis--) {
            offset += position % shape_[axis] * strides_[axis];
            position /= shape_[axis];
        }
        return *(T*)((char*)data_ + offset + position * strides_[0]);
    }
};

// Turns a position in C order into one index for each axis.
template <int NDIM, bool NARROW_INDEX = false>
struct CIndexer {
    static const int ndim = NDIM;
    typedef ptrdiff_t Index[NDIM ? NDIM : 1];

    ptrdiff_t size_;
    Index shape_, index_;

    __device__ ptrdiff_t size() const { return size_; }
    __device__ const Index& get() const { return index_; }
    __device__ void set(ptrdiff_t position) {
        for (int axis = NDIM - 1; axis > 0; axis--) {
            index_[axis] = position % shape_[axis];
            position /= shape_[axis];
        }
        index_[0] = position;
    }
};
