// The portable GEMM kernel, from its four parts: a K loop, the scales that apply within it, the
// products of one step, and the reduction of splits.
#pragma once

#include "hipkiln/gemm/epilogue.h"
#include "hipkiln/gemm/products.h"
#include "hipkiln/gemm/scales.h"

namespace hipkiln::gemm {

template <class Config, class Loop, class Scales, class Products, class Reduction>
HIPKILN_INLINE void baseline(const Args& args) {
  struct LoopLds : Scales::Lds {
    Stage<Config> stages[Loop::kStages];
  };
  union Lds {
    LoopLds loop;
    typename Epilogue<Config, Reduction>::Lds epilogue;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);
  Lds& lds = allocate_lds<Lds>();

  if constexpr (Config::kGrouped) await_previous_kernel();
  const Work work = Work::mine<Config>(args);
  if (!work.exists) return;
  if constexpr (!Config::kGrouped) await_previous_kernel();
  const Epilogue<Config, Reduction> epilogue(args, work);
  Scales scales(args, work, lds.loop);
  Products products;
  Loop::run({args.a, work.m, work}, {work.b(args), work.n, work}, work.steps, lds.loop.stages,
            scales, products);
  epilogue.finish(products, lds.epilogue);
}

}  // namespace hipkiln::gemm
