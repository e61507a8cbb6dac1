// The wgmma instruction, spelt out for each width. Inline assembly must name every register.
#pragma once

#include "hipkiln/nvidia/wave.h"

namespace hipkiln {

#define HIPKILN_D16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define HIPKILN_D32 HIPKILN_D16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define HIPKILN_D48 HIPKILN_D32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define HIPKILN_D64 HIPKILN_D48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define HIPKILN_D72 HIPKILN_D64 ", %32, %33, %34, %35"
#define HIPKILN_D80 HIPKILN_D64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define HIPKILN_D96 HIPKILN_D80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define HIPKILN_D112 HIPKILN_D96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define HIPKILN_D128 HIPKILN_D112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define HIPKILN_D136 HIPKILN_D128 ", %64, %65, %66, %67"
#define HIPKILN_D144 HIPKILN_D128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define HIPKILN_D160 HIPKILN_D144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define HIPKILN_D176 HIPKILN_D160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define HIPKILN_D192 HIPKILN_D176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define HIPKILN_D208 HIPKILN_D192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define HIPKILN_D224 HIPKILN_D208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define HIPKILN_D240 HIPKILN_D224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define HIPKILN_D256 HIPKILN_D240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define HIPKILN_BLOCK(i) "+f"(d[i][0][0]), "+f"(d[i][0][1]), "+f"(d[i][1][0]), "+f"(d[i][1][1])
#define HIPKILN_BLOCKS16 HIPKILN_BLOCK(0), HIPKILN_BLOCK(1)
#define HIPKILN_BLOCKS32 HIPKILN_BLOCKS16, HIPKILN_BLOCK(2), HIPKILN_BLOCK(3)
#define HIPKILN_BLOCKS48 HIPKILN_BLOCKS32, HIPKILN_BLOCK(4), HIPKILN_BLOCK(5)
#define HIPKILN_BLOCKS64 HIPKILN_BLOCKS48, HIPKILN_BLOCK(6), HIPKILN_BLOCK(7)
#define HIPKILN_BLOCKS72 HIPKILN_BLOCKS64, HIPKILN_BLOCK(8)
#define HIPKILN_BLOCKS80 HIPKILN_BLOCKS64, HIPKILN_BLOCK(8), HIPKILN_BLOCK(9)
#define HIPKILN_BLOCKS96 HIPKILN_BLOCKS80, HIPKILN_BLOCK(10), HIPKILN_BLOCK(11)
#define HIPKILN_BLOCKS112 HIPKILN_BLOCKS96, HIPKILN_BLOCK(12), HIPKILN_BLOCK(13)
#define HIPKILN_BLOCKS128 HIPKILN_BLOCKS112, HIPKILN_BLOCK(14), HIPKILN_BLOCK(15)
#define HIPKILN_BLOCKS136 HIPKILN_BLOCKS128, HIPKILN_BLOCK(16)
#define HIPKILN_BLOCKS144 HIPKILN_BLOCKS128, HIPKILN_BLOCK(16), HIPKILN_BLOCK(17)
#define HIPKILN_BLOCKS160 HIPKILN_BLOCKS144, HIPKILN_BLOCK(18), HIPKILN_BLOCK(19)
#define HIPKILN_BLOCKS176 HIPKILN_BLOCKS160, HIPKILN_BLOCK(20), HIPKILN_BLOCK(21)
#define HIPKILN_BLOCKS192 HIPKILN_BLOCKS176, HIPKILN_BLOCK(22), HIPKILN_BLOCK(23)
#define HIPKILN_BLOCKS208 HIPKILN_BLOCKS192, HIPKILN_BLOCK(24), HIPKILN_BLOCK(25)
#define HIPKILN_BLOCKS224 HIPKILN_BLOCKS208, HIPKILN_BLOCK(26), HIPKILN_BLOCK(27)
#define HIPKILN_BLOCKS240 HIPKILN_BLOCKS224, HIPKILN_BLOCK(28), HIPKILN_BLOCK(29)
#define HIPKILN_BLOCKS256 HIPKILN_BLOCKS240, HIPKILN_BLOCK(30), HIPKILN_BLOCK(31)

#define HIPKILN_ISSUE(n, types, last, operands, keep, ...)                        \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep ", 0;\n"              \
               "  wgmma.mma_async.sync.aligned.m64n" #n types                     \
               " {" HIPKILN_D##n "}, " operands ", keep, 1, 1" last "; }"         \
               : HIPKILN_BLOCKS##n                                                \
               : __VA_ARGS__)

#define HIPKILN_ANY_TYPE(n, operands, keep, transposes, ...)                       \
  static_assert(!kSame<Element, Fp8> || !TransposeB);                              \
  if constexpr (kSame<Element, Fp16>)                                              \
    HIPKILN_ISSUE(n, "k16.f32.f16.f16", ", " transposes, operands, keep, __VA_ARGS__);   \
  if constexpr (kSame<Element, Bf16>)                                              \
    HIPKILN_ISSUE(n, "k16.f32.bf16.bf16", ", " transposes, operands, keep, __VA_ARGS__); \
  if constexpr (kSame<Element, Fp8>)                                               \
    HIPKILN_ISSUE(n, "k32.f32.e4m3.e4m3", "", operands, keep, __VA_ARGS__)

// d[64, n] = a[64, k] b[k, n], plus d if `keep`, where k elements are 32 bytes. `a` is registers
// or a descriptor, `b` a descriptor. Of a sum of FP8 products, the unit keeps only about 14 bits.
#define HIPKILN_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                             \
  template <class Element, bool TransposeB>                                                      \
  HIPKILN_INLINE void wgmma(Floats<2> (&d)[n / 8][2], Words<4> a, u64 b, int keep) {             \
    HIPKILN_ANY_TYPE(n, "{" i0 ", " i1 ", " i2 ", " i3 "}, " i4, i5, i6, "r"(a[0]),              \
                     "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(keep), "n"(+TransposeB));      \
  }                                                                                              \
  template <class Element, bool TransposeB, bool TransposeA = false>                             \
  HIPKILN_INLINE void wgmma(Floats<2> (&d)[n / 8][2], u64 a, u64 b, int keep) {                  \
    HIPKILN_ANY_TYPE(n, i0 ", " i1, i2, i4 ", " i3, "l"(a), "l"(b), "r"(keep), "n"(+TransposeB), \
                     "n"(+TransposeA));                                                          \
  }

HIPKILN_WGMMA(16, "%8", "%9", "%10", "%11", "%12", "%13", "%14")
HIPKILN_WGMMA(32, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
HIPKILN_WGMMA(48, "%24", "%25", "%26", "%27", "%28", "%29", "%30")
HIPKILN_WGMMA(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
HIPKILN_WGMMA(72, "%36", "%37", "%38", "%39", "%40", "%41", "%42")
HIPKILN_WGMMA(80, "%40", "%41", "%42", "%43", "%44", "%45", "%46")
HIPKILN_WGMMA(96, "%48", "%49", "%50", "%51", "%52", "%53", "%54")
HIPKILN_WGMMA(112, "%56", "%57", "%58", "%59", "%60", "%61", "%62")
HIPKILN_WGMMA(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
HIPKILN_WGMMA(136, "%68", "%69", "%70", "%71", "%72", "%73", "%74")
HIPKILN_WGMMA(144, "%72", "%73", "%74", "%75", "%76", "%77", "%78")
HIPKILN_WGMMA(160, "%80", "%81", "%82", "%83", "%84", "%85", "%86")
HIPKILN_WGMMA(176, "%88", "%89", "%90", "%91", "%92", "%93", "%94")
HIPKILN_WGMMA(192, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
HIPKILN_WGMMA(208, "%104", "%105", "%106", "%107", "%108", "%109", "%110")
HIPKILN_WGMMA(224, "%112", "%113", "%114", "%115", "%116", "%117", "%118")
HIPKILN_WGMMA(240, "%120", "%121", "%122", "%123", "%124", "%125", "%126")
HIPKILN_WGMMA(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

}  // namespace hipkiln
