# The shipped matrix. docs/matrix.md explains the axes; `hipkiln list` shows what it expands to.
version: 1
arches: [cdna, rdna3, rdna4, cdna5, hopper]
tables: [tuning/h100.jsonl]

# The manual's examples.
variants:
  relative:
    arguments: {table: "fp32[heads, 65]"}
    score: score + table[head, min(max(key - query, -32), 32) + 32]
  stripes:
    arguments: {period: int}
    mask: (query - key) % period == 0 or query - key < 64

# Starting points. An entry takes one with `<<`, and adds or replaces axes.
x-shared:
  - &radeon
    op: attention
    arches: [rdna3, rdna4]
    dtype: [fp16, bf16]
    kv_layout: [dense, paged]
  - &instinct
    op: attention
    arches: [cdna, cdna5]
    dtype: [fp16, bf16]
    kv_layout: [dense, paged]
    pipeline: persistent
  - &hopper
    op: attention
    arches: hopper
    dtype: [fp16, bf16]
    kv_layout: [dense, paged]
    pipeline: warp_specialized
    tile: {q: 128}
  - &small_grid
    op: attention
    arches: [gfx90a, cdna5, rdna4]
    dtype: [fp16, bf16]
    head_dim: [64, 96, 128, 160]
    kv_layout: [dense, paged]
    pipeline: whole_k
    tile: {q: 64}
  - &small_direct {<<: *small_grid, arches: [gfx942, gfx950], pipeline: direct_k}
  - &fp8_cache
    op: attention
    dtype: [fp16, bf16, fp8]
    kv_dtype: fp8
    head_dim: [64, 128, 256]
    kv_layout: paged
  - &every_feature
    op: attention
    dtype: [fp16, bf16, fp8]
    kv_dtype: [same, fp8]
    head_dim: [64, 128, 256]
    kv_layout: paged
    scores: general
  - &latent
    op: attention
    arches: [cdna, cdna5]
    dtype: [fp16, bf16]
    kv_dtype: [same, fp8]
    head_dim: 576
    head_dim_v: 512
    kv_layout: paged
    pipeline: latent
  - &undecided {<<: *instinct, arches: [gfx942, gfx950], dtype: bf16, head_dim: 128}
  - &even {kv_layout: paged, tile_order: even}
  - &invariant {kv_layout: paged, tile_order: invariant}
  - &amd_gemm {op: gemm_fp8, arches: [cdna, cdna5, rdna4], scales: [row, block]}
  - &hopper_gemm {op: gemm_fp8, arches: hopper, scales: [row, block], pipeline: warp_specialized}
  - &amd_mx {op: gemm_mx, arches: [cdna, cdna5, rdna3, rdna4], b_dtype: [fp4, fp8]}
  - &hopper_mx {<<: *amd_mx, arches: hopper, dtype: [bf16, fp16], pipeline: warp_specialized}

sets:
  # Dense and packed attention at the two commonest head dims. Builds in seconds.
  quickstart:
    - op: attention
      dtype: [fp16, bf16]
      head_dim: [64, 128]

  # Serves every call that docs/attention.md promises. An instance also serves smaller head dims.
  default:
    # Prefill that pays for nothing rare.
    - {<<: *radeon, head_dim: [64, 72, 96, 128, 160, 256]}
    - {<<: *radeon, head_dim: 192, head_dim_v: 128}

    - {<<: *instinct, head_dim: [64, 72, 96, 128]}
    - {<<: *instinct, head_dim: 256, pipeline: direct_k}
    - {<<: *instinct, arches: cdna, head_dim: 160}
    - {<<: *instinct, arches: cdna, head_dim: 192, head_dim_v: 128}
    - {<<: *instinct, arches: cdna5, head_dim: 160, pipeline: direct_k}
    - {<<: *instinct, arches: cdna5, head_dim: 192, head_dim_v: 128, pipeline: direct_k}

    - {<<: *hopper, head_dim: [64, 72, 96, 128, 160, 256]}
    - {<<: *hopper, head_dim: 192, head_dim_v: 128}
    - {<<: *hopper, head_dim: [64, 72], tile: {q: 192}}

    - {<<: *fp8_cache, exclude: {arch: hopper}}
    - {<<: [*fp8_cache, *hopper]}
    - {<<: *hopper, dtype: fp8, head_dim: [128, 256], kv_layout: dense}
    - &fast_fp8 {<<: *fp8_cache, arches: [gfx942, gfx950], head_dim: [64, 128], pipeline: persistent}
    - {<<: *fast_fp8, dtype: fp8, kv_layout: dense}

    # For grids too small, or sequences too short, to fill the CUs with the tiles above.
    - *small_grid
    - {<<: *small_grid, arches: rdna3, head_dim: [64, 96]}
    - *small_direct
    - {<<: *small_direct, head_dim: [64, 128], tile: {q: 128}}
    - {<<: *hopper, head_dim: [64, 128, 256], tile: {q: 64}}

    # Prefill with softcap, bias or ALiBi; at the largest head dims; or from unaligned views.
    - {<<: *every_feature, exclude: {arch: hopper, dtype: [fp16, bf16], kv_dtype: same}}
    - {<<: *every_feature, head_dim: [128, 256], loads: narrow}
    - {<<: *every_feature, head_dim: 576, head_dim_v: 512, loads: [wide, narrow]}
    - &fast_computed {<<: *instinct, arches: cdna, head_dim: [64, 128], kv_layout: paged, scores: computed}
    - {<<: *instinct, arches: cdna5, head_dim: [64, 128], kv_layout: paged, scores: computed, tile: {kv: 32}}
    - {<<: *hopper, head_dim: [64, 128, 256], scores: computed}
    - {<<: *hopper, head_dim: [64, 128, 256], kv_layout: paged, scores: general}

    # The same pipelines in the even order: for ragged batches, and few queries on many keys.
    - {<<: [*even, *radeon], head_dim: [64, 128, 256]}
    - {<<: [*even, *instinct], head_dim: [64, 128]}
    - {<<: [*even, *instinct], head_dim: 256, pipeline: direct_k}
    - {<<: [*even, *fast_computed]}
    - {<<: [*even, *fast_fp8]}
    - {<<: [*even, *hopper], head_dim: [64, 128, 256], scores: [plain, computed]}
    - {<<: [*even, *hopper], head_dim: [64, 128, 256], tile: {q: 64}}
    - {<<: [*even, *fp8_cache, *hopper], dtype: [fp16, bf16]}
    - &fp8_decode {<<: [*even, *fp8_cache, *hopper], dtype: [fp16, bf16], head_dim: 256, tile: {q: 64}}
    - {<<: *fp8_decode, head_dim: 128, waves_per_eu: 4}
    - {<<: [*even, *small_grid]}
    - {<<: [*even, *small_direct]}
    - {<<: [*even, *small_grid], arches: rdna3, head_dim: [64, 96]}
    - <<: [*even, *fp8_cache]
      dtype: [fp16, bf16]
      exclude: [{arch: hopper}, {arch: gfx942, head_dim: 128}, {arch: gfx950, head_dim: 128}]

    # Decode. It waits for memory, so it can afford every feature.
    - {<<: *every_feature, pipeline: split_kv}
    - {<<: *every_feature, pipeline: split_kv, head_dim: 576, head_dim_v: 512}
    # For many heads on one KV head, or several queries a sequence.
    - {<<: *every_feature, pipeline: split_kv, dtype: [fp16, bf16], head_dim: 128, tile: {q: 64}}

    - {op: merge_attention, dtype: [fp16, bf16]}

    # Latent attention, and head dims up to 512.
    - {<<: *latent, tile: [{q: 16}, {q: 64}]}
    - {<<: *latent, arches: cdna, tile: {q: 128}}
    - {<<: *latent, kv_dtype: same, head_dim: 512, tile_order: linear}
    - &hopper_latent {<<: *latent, arches: hopper, pipeline: latent_wgmma}
    - {<<: *hopper_latent, kv_dtype: same, head_dim: 512, tile_order: linear}

    # For `key_spans`, `mask` and `key_indices`. `auto` takes each arch's fastest pipeline.
    - &masked {op: attention, dtype: [fp16, bf16], head_dim: [64, 128], kv_layout: paged, masks: any}
    - {<<: *masked, tile_order: even}
    - {<<: *masked, kv_layout: dense, masks: spans}
    - {<<: *masked, head_dim: 256}
    - {<<: [*latent, *masked], tile: {q: 16}}
    - {<<: [*latent, *masked], arches: gfx950, tile: {q: 128}}
    - {<<: [*latent, *masked], arches: [gfx90a, gfx942, cdna5], tile: {q: 64}}
    - {<<: [*hopper_latent, *masked]}
    # With every feature.
    - &every_mask {<<: *every_feature, masks: any, pipeline: [baseline, split_kv], head_dim: [128, 256]}
    - {<<: *every_mask, head_dim: 576, head_dim_v: 512}
    - {<<: *every_mask, head_dim: 576, head_dim_v: 512, pipeline: baseline, loads: narrow}

    # For `batch_invariant`. One instance takes both prefill and decode, so its tile is a compromise.
    - {<<: [*invariant, *radeon], head_dim: [64, 128], tile: {q: 64}}
    - {<<: [*invariant, *instinct], head_dim: [64, 128], pipeline: baseline, tile: {q: 64}}
    - {<<: [*invariant, *hopper], head_dim: [64, 128]}
    - {<<: [*invariant, *hopper], head_dim: 256, tile: {q: 64, kv: 64}}
    - {<<: [*invariant, *latent], tile: {q: 64}}
    - {<<: [*invariant, *hopper_latent]}
    # With every feature. What these exclude would spill.
    - &invariant_256 {<<: [*invariant, *every_feature], head_dim: 256}
    - {<<: *invariant_256, head_dim: 128, tile: {q: 64}, exclude: [{arch: hopper}, {arch: rdna4, dtype: fp8}]}
    - {<<: *invariant_256, head_dim: 128, arches: hopper, kv_dtype: fp8}
    - {<<: [*invariant, *hopper], head_dim: 128, scores: general}
    - {<<: *invariant_256, head_dim: 128, arches: rdna4, dtype: fp8, tile: {q: 64, kv: 32}}
    - {<<: *invariant_256, head_dim: 576, head_dim_v: 512, exclude: [{arch: cdna5}, {arch: hopper, dtype: fp8}]}
    - {<<: *invariant_256, head_dim: 576, head_dim_v: 512, arches: cdna5, tile: {q: 32}}

    # FP8 GEMM: every call that docs/gemm.md promises. Narrow tiles stream b at decode.
    - {<<: *amd_gemm, tile: [{m: 16, n: 32}, {m: 16, n: 64}, {m: 32, n: 64}]}
    - {<<: *amd_gemm, tile: [{m: 64, n: 64}, {m: 64, n: 128}]}
    - {<<: *amd_gemm, tile: {m: 16, n: 16}, reduction: none}
    - {<<: *amd_gemm, arches: [cdna5, rdna4], tile: {m: 128, n: 128}}
    - {<<: *amd_gemm, arches: [cdna5, rdna4], tile: {m: 128, n: 256}, reduction: none}
    - &staggered {<<: *amd_gemm, arches: cdna, pipeline: staggered, tile: {m: 128, n: 128}}
    - {<<: *staggered, tile: {m: 128, n: 256}, reduction: none}
    - {<<: *staggered, scales: row, tile: {m: 256, n: 256}, reduction: none}

    - {<<: *hopper_gemm, tile: {m: 16, n: 16}}
    - {<<: *hopper_gemm, tile: {m: 16, n: 32, k: 512}, buffers: 3, waves: 4}
    - {<<: *hopper_gemm, tile: {m: 16, n: 64, k: 256}, buffers: 5, waves: 4}
    - {<<: *hopper_gemm, tile: {m: 16, n: 128, k: 256}, buffers: 3, waves: 4}
    - {<<: *hopper_gemm, tile: {m: 64, n: 16, k: 512}, buffers: 5}
    - {<<: *hopper_gemm, tile: [{m: 64, n: 32}, {m: 64, n: 128}, {m: 256, n: 128}]}
    - {<<: *hopper_gemm, tile: [{m: 64, n: 64}, {m: 128, n: 128}], buffers: 6}
    - {<<: *hopper_gemm, tile: {m: 128, n: 256}, reduction: none}
    # For the views that a tensor map cannot describe.
    - {<<: *hopper_gemm, pipeline: baseline, tile: {m: 16, n: 32, k: 512}, buffers: 3, waves: 4}

    # Grouped FP8 GEMM, for experts.
    - {<<: *amd_gemm, groups: with, tile: {m: 32, n: 64}}
    - {<<: *amd_gemm, groups: with, arches: [cdna5, rdna4], tile: {m: 128, n: 128}, buffers: 3}
    - {<<: *staggered, groups: with, reduction: none}
    - &experts {<<: *hopper_gemm, groups: with, tile: {m: 64, n: 128, k: 256}, buffers: 2, waves: 4}
    - {<<: *hopper_gemm, groups: with, tile: {m: 128, n: 256}, reduction: none}
    - {<<: *experts, pipeline: baseline, tile: {m: 32, n: 64, k: 256}, buffers: 3}

    # MX weights, grouped or not. 16-bit activations, and then MX ones.
    - &amd_decode {<<: *amd_mx, arches: [cdna5, rdna3, rdna4], dtype: [bf16, fp16],
                   tile: {m: 16, n: 64}}
    - {<<: *amd_decode, arches: cdna, tile: {m: 16, n: 128, k: 256}, waves: 8, buffers: 3,
       exclude: [{arch: gfx950}]}
    - {<<: *amd_decode, arches: gfx950, tile: {m: 16, n: 128, k: 128}, waves: 4, buffers: 3}
    - {<<: *amd_mx, arches: cdna, dtype: bf16, b_dtype: fp4, tile: {m: 32, n: 128, k: 128},
       waves: 4, buffers: 3, instruction: smallest}
    - {<<: *amd_mx, dtype: bf16, tile: {m: 64, n: 128}, reduction: none, exclude: {arch: gfx950}}
    - &converting {<<: *amd_mx, arches: gfx950, dtype: [bf16, fp16], tile: {m: 64, n: 128, k: 128},
                   buffers: 2, reduction: none}
    - {<<: *converting, tile: {m: 128, n: 256, k: 128}, waves: 8, exclude: {dtype: fp16, b_dtype: fp8}}
    - &scaled {<<: *amd_mx, arches: [gfx950, cdna5], dtype: [fp8, fp4], tile: {m: 32, n: 64}}
    - {<<: *scaled, arches: cdna5, tile: {m: 128, n: 128}, reduction: none}
    - {<<: *scaled, arches: gfx950, pipeline: staggered, tile: {m: 256, n: 256}, reduction: none}
    - &widening {<<: *hopper_mx, tile: {m: 16, n: 128, k: 256}, buffers: 2, waves: 4}
    - {<<: *widening, dtype: bf16, tile: {m: 32, n: 128, k: 256}}
    - {<<: *widening, tile: {m: 128, n: 128, k: 256}, waves: 8, exclude: {dtype: fp16, b_dtype: fp8}}
    - {<<: *widening, dtype: fp16, b_dtype: fp8, tile: {m: 64, n: 128, k: 256}, waves: 8}
    - {<<: *hopper_mx, pipeline: baseline, tile: {m: 16, n: 64, k: 256}, buffers: 3, waves: 4}

  # The backward pass and dropout. The forward pass without dropout is in `default`.
  training:
    # One pass, or for `deterministic`, two.
    - &fast_backward
      op: attention_backward
      arches: cdna
      dtype: [fp16, bf16]
      head_dim: [64, 128]
      pipeline: interleaved
      passes: [1, 2]
    - {<<: *fast_backward, dropout: with, passes: 1}
    - {<<: *fast_backward, head_dim: 192, head_dim_v: 128}
    - {<<: *fast_backward, head_dim: 256, passes: 2}

    - &hopper_backward {<<: *fast_backward, arches: hopper, pipeline: warp_specialized}
    - {<<: *hopper_backward, head_dim: 96, passes: 1}
    - {<<: *hopper_backward, dropout: with, passes: 1}
    - {<<: *hopper_backward, scores: computed, head_dim: 128, passes: 1}
    - {<<: *hopper_backward, scores: computed, head_dim: [64, 256], passes: 2}
    - {<<: *hopper_backward, head_dim: 192, head_dim_v: 128, passes: 2}
    - {<<: *hopper_backward, head_dim: 256, passes: 2}
    - {<<: *hopper_backward, head_dim: [64, 128, 256], scores: general, dropout: with, passes: 2, masks: any}

    - &backward
      op: attention_backward
      arches: [rdna3, rdna4, cdna5]
      dtype: [fp16, bf16]
      head_dim: [64, 96, 128, 256]
    - {<<: *backward, head_dim: 192, head_dim_v: 128}
    - {<<: *backward, arches: gfx90a, dtype: fp16}

    # With `key_spans` alone.
    - &spans_backward {op: attention_backward, dtype: [fp16, bf16], head_dim: 128, masks: spans}
    - {<<: *spans_backward, head_dim: 64, exclude: {arch: hopper}}
    - {<<: *spans_backward, head_dim: 64, arches: hopper, passes: 2, tile: {q: 64}}

    # With every feature; and from unaligned views.
    - &general_backward
      op: attention_backward
      dtype: [fp16, bf16]
      head_dim: 256
      scores: general
      dropout: with
      masks: any
      loads: narrow
    - {<<: *general_backward, head_dim: [64, 128, 256], loads: wide, exclude: {arch: hopper}}

    # The forward pass with dropout.
    - &dropout {op: attention, dtype: [fp16, bf16], head_dim: [64, 128], dropout: with}
    - &general_dropout {<<: *dropout, head_dim: [64, 128, 256], kv_layout: paged, scores: general, masks: any, pipeline: baseline}
    - {<<: *general_dropout, head_dim: 256, loads: narrow}
    - {<<: [*dropout, *hopper]}

  # The two variants above, for prefill, decode and training.
  variants:
    - &varied {op: attention, dtype: bf16, head_dim: 128, variant: [relative, stripes]}
    - {<<: *varied, kv_layout: paged, pipeline: split_kv}
    - {<<: *varied, op: attention_backward}

  # Alternatives worth timing.
  tuning:
    - {op: attention, dtype: bf16, head_dim: 128, tile: [{q: 128, kv: 32}, {q: 128, kv: 64}], waves: 8}
    - {<<: *instinct, dtype: bf16, head_dim: 128, tile_order: linear}
    - {<<: *instinct, dtype: bf16, head_dim: 256, tile_order: linear, pipeline: direct_k}
    - {<<: *undecided, priority: products}
    - {<<: *undecided, instruction: smallest}
    - {<<: *undecided, kv_layout: paged, kv_dtype: [same, fp8], scores: general, pipeline: split_kv, kv_loads: streamed}
    - {<<: *latent, arches: [gfx942, gfx950], dtype: bf16, tile: [{q: 16}, {q: 128}], kv_loads: streamed}
    - {<<: *hopper, dtype: bf16, head_dim: 128, tile: [{q: 128, kv: 176}, {q: 192, kv: 64}]}
    - {<<: *small_grid, arches: [gfx942, gfx950], dtype: bf16, head_dim: [96, 128]}
    - {<<: *small_grid, arches: [cdna, cdna5], dtype: bf16, head_dim: 96, tile: [{q: 64, kv: 128}, {q: 128}]}
    - {<<: *small_grid, arches: hopper, dtype: bf16, head_dim: [64, 96]}
    - {<<: *small_grid, arches: hopper, dtype: bf16, head_dim: 32, tile: {q: 128}}

    - &decode
      op: attention
      dtype: bf16
      head_dim: 128
      kv_layout: paged
      scores: [plain, general]
      pipeline: split_kv
      tile: {q: 16, kv: 32}
      waves: [2, 4]
    - {<<: *decode, tile: {q: 16, kv: 64}, waves: 4}
    - {<<: *decode, kv_layout: dense, scores: plain}

    - <<: *amd_gemm
      tile: [{m: 16, n: 32}, {m: 16, n: 64}, {m: 16, n: 128}, {m: 64, n: 64}, {m: 64, n: 128}]
      reduction: last_arriver
    - {<<: *amd_gemm, tile: [{m: 16, n: 32}, {m: 16, n: 64}, {m: 16, n: 128}], buffers: [2, 3]}
    - {<<: *amd_gemm, arches: cdna, tile: {m: 128, n: 256}, waves: [4, 8], reduction: none}
    - {<<: *amd_gemm, arches: cdna, tile: [{m: 16, n: 32}, {m: 16, n: 64}], b_loads: streamed}
    - {<<: *staggered, tile: {m: 128, n: 256}, reduction: none, instruction: smallest}
    - {<<: *staggered, scales: row, tile: {m: 256, n: 256}, reduction: none, instruction: smallest}
    - {<<: *amd_gemm, arches: cdna, tile: {m: 128, n: 128}}
    - {<<: *amd_gemm, arches: gfx950, tile: {m: 128, n: 128}, buffers: 2, reduction: none}
    - {<<: *amd_gemm, arches: gfx950, scales: block, tile: {m: 256, n: 256}, reduction: none}
    - {<<: *amd_gemm, arches: cdna5, tile: {m: 256, n: 256}, reduction: none}
    - {<<: *hopper_gemm, tile: {m: 16, n: 32, k: 512}, waves: 4, reduction: [separate, last_arriver]}
    - {<<: *hopper_gemm, tile: [{m: 16, n: 64, k: 256}, {m: 64, n: 64}], buffers: 3, waves: 4}
    - {<<: *hopper_gemm, tile: [{m: 128, n: 64}, {m: 128, n: 256}]}
    - {<<: *widening, dtype: bf16, b_dtype: fp4, tile: [{m: 32, n: 64, k: 256}, {m: 64, n: 128, k: 256}], reduction: none}
