// The GEMM kernel, from its parts: a K loop, a scale mode's products, and a reduction.
#pragma once

#include "hipkiln/gemm/epilogue.h"
#include "hipkiln/gemm/products.h"

namespace hipkiln::gemm {

template <class Config, class Loop, class Products, class Reduction>
HIPKILN_INLINE void tiled(const Args& args) {
  struct LoopLds : Products::Lds {
    Stage<Config> stages[Loop::kStages];
  };
  union Lds {
    LoopLds loop;
    typename Epilogue<Config, Reduction>::Lds epilogue;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);
  Lds& lds = allocate_lds<Lds>();

  const Work work = Work::mine<Config>(args);
  const Epilogue<Config, Reduction> epilogue(args, work);
  Products products(args, work, lds.loop);
  Loop::run({args.a, work.first_m, args.m, work}, {args.b, work.first_n, args.n, work}, work.steps,
            lds.loop.stages,
            [&](const Stage<Config>& stage, int step) { products.add(stage, step); });
  epilogue.finish(products.part, products.sums, lds.epilogue);
}

}  // namespace hipkiln::gemm
