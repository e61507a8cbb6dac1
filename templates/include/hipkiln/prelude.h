// The few types and templates that kernels need in place of a standard library.
#pragma once

#ifndef HIPKILN_INLINE  // The emulator defines these, to compile quickly.
#define HIPKILN_INLINE __device__ inline __attribute__((always_inline))
#define HIPKILN_INLINE_LAMBDA __attribute__((always_inline))
#define HIPKILN_UNROLL _Pragma("unroll")
#endif

namespace hipkiln {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// N values in registers. Portable code only indexes it, and zeroes it with `= {}`.
#ifdef __NVCC__
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T element[N];
  HIPKILN_INLINE T& operator[](int i) { return element[i]; }
  HIPKILN_INLINE const T& operator[](int i) const { return element[i]; }
};
#else
template <class T, int N>
using Vec = T __attribute__((ext_vector_type(N)));
#endif

// Elements narrower than fp32 travel packed in 32-bit words, the first in the lowest bits.
template <int N>
using Words = Vec<u32, N>;
template <int N>
using Floats = Vec<float, N>;

struct Position {
  int row, column;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool Condition, class Then, class Else>
struct Choose { using Type = Then; };
template <class Then, class Else>
struct Choose<false, Then, Else> { using Type = Else; };
template <bool Condition, class Then, class Else>
using Either = typename Choose<Condition, Then, Else>::Type;

template <class To, class From>
HIPKILN_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
HIPKILN_INLINE constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T>
HIPKILN_INLINE constexpr T most(T a, T b) { return a < b ? b : a; }
template <class T>
HIPKILN_INLINE constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLog2E = 1.4426950408889634f;
inline constexpr float kLn2 = 0.6931471805599453f;

// Element types. They only select overloads: the bits are in Words. A width does not tell a type,
// so compare them with kSame.
struct Fp16 { static constexpr int kBits = 16, kBytes = 2; };
struct Bf16 { static constexpr int kBits = 16, kBytes = 2; };
struct Fp8 { static constexpr int kBits = 8, kBytes = 1; };  // e4m3, in the arch's encoding.
struct Fp4 { static constexpr int kBits = 4; };              // e2m1.

// The size of that many elements.
template <class Element>
HIPKILN_INLINE constexpr u32 bytes_of(u32 count) {
  if constexpr (Element::kBits < 8) return count / (8 / Element::kBits);
  return count * (Element::kBits / 8);
}

// An operand of a matrix instruction that applies MX scales. Those are e8m0 bytes.
template <class Element, int N>
struct Scaled {
  Words<N> words;
  u32 scales;
};

}  // namespace hipkiln
