// The types are those that libcu++ declares under NVRTC, so that both can be included.
#pragma once

// libcu++, which needs C++17, defines the same macros without a guard. That is no mistake.
#pragma nv_diag_suppress 47

typedef signed char int8_t, int_fast8_t, int_least8_t;
typedef unsigned char uint8_t, uint_fast8_t, uint_least8_t;
typedef signed short int16_t, int_fast16_t, int_least16_t;
typedef unsigned short uint16_t, uint_fast16_t, uint_least16_t;
typedef signed int int32_t, int_fast32_t, int_least32_t;
typedef unsigned int uint32_t, uint_fast32_t, uint_least32_t;
typedef signed long long int64_t, int_fast64_t, int_least64_t;
typedef unsigned long long uint64_t, uint_fast64_t, uint_least64_t;
typedef int64_t intptr_t, intmax_t;
typedef uint64_t uintptr_t, uintmax_t;

#define INT8_MAX 127
#define INT8_MIN (-INT8_MAX - 1)
#define UINT8_MAX 255
#define INT8_C(value) value
#define UINT8_C(value) value
#define INT16_MAX 32767
#define INT16_MIN (-INT16_MAX - 1)
#define UINT16_MAX 65535
#define INT16_C(value) value
#define UINT16_C(value) value
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295U
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ULL
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL

#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define SIZE_MAX UINT64_MAX
