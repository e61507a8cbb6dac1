# A small set that shows every template at work. `make snapshot` generates build/snapshot from it.
version: 1
arches: [gfx942, gfx950, gfx1151, sm_90]
sets:
  snapshot:
    - {op: attention, arches: [gfx942, gfx1151], dtype: bf16, head_dim: 128}
    - op: attention
      arches: [gfx942]
      dtype: fp16
      kv_dtype: fp8
      head_dim: 128
      kv_layout: paged
      scores: general
      pipeline: split_kv
    - {op: attention, arches: [gfx950], dtype: bf16, head_dim: 128, pipeline: persistent}
    - {op: gemm_fp8, arches: [gfx942], tile: {m: 16, n: 64}}
    - {op: attention, arches: [sm_90], dtype: bf16, head_dim: 128, pipeline: warp_specialized}
