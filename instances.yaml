# The shipped matrix. docs/matrix.md explains the axes; `hipkiln list` shows what it expands to.
version: 1
arches: [gfx90a, gfx942, gfx950, gfx1100, gfx1151, gfx1201, gfx1250, sm_90]

sets:
  # Dense and packed attention at the two commonest head dims. Builds in seconds.
  quickstart:
    - op: attention
      dtype: [fp16, bf16]
      head_dim: [64, 128]

  # Serves every call that docs/attention.md promises. An instance also serves smaller head dims.
  default:
    # Prefill that pays for nothing rare.
    - &prefill
      op: attention
      arches: [gfx90a, gfx942, gfx950, gfx1100, gfx1151, gfx1201, gfx1250]
      dtype: [fp16, bf16]
      head_dim: [64, 72, 96, 128, 160, 256]
      kv_layout: [dense, paged]
    - <<: *prefill
      head_dim: 192
      head_dim_v: 128
    - &hopper
      <<: *prefill
      arches: [sm_90]
      pipeline: warp_specialized
      tile: [{q: 64}, {q: 128}]
    - <<: *hopper
      head_dim: 192
      head_dim_v: 128
    - op: attention
      dtype: [fp16, bf16, fp8]
      kv_dtype: fp8
      head_dim: [64, 128, 256]
      kv_layout: paged

    # Prefill with softcap, bias or ALiBi; at the largest head dims; or from unaligned views.
    - &general
      op: attention
      dtype: [fp16, bf16, fp8]
      kv_dtype: [same, fp8]
      head_dim: [64, 128, 256]
      kv_layout: paged
      scores: general
    - <<: *general
      head_dim: [128, 256]
      loads: narrow
    - <<: *general
      head_dim: 576
      head_dim_v: 512
      loads: [wide, narrow]

    # Decode. It waits for memory, so it can afford every feature.
    - &decode
      <<: *general
      pipeline: split_kv
    - <<: *decode
      head_dim: 576
      head_dim_v: 512
    # For many heads on one KV head, or several queries a sequence.
    - <<: *decode
      dtype: [fp16, bf16]
      head_dim: 128
      tile: {q: 64}

  # Alternatives worth timing.
  tuning:
    - op: attention
      dtype: bf16
      head_dim: 128
      tile: [{q: 64, kv: 64}, {q: 128, kv: 32}, {q: 128, kv: 64}, {q: 128, kv: 128}, {q: 256, kv: 64}]
      waves: [4, 8]
    - op: attention
      dtype: bf16
      head_dim: 128
      kv_layout: paged
      scores: general
      pipeline: split_kv
      tile: [{q: 16, kv: 32}, {q: 16, kv: 64}]
      waves: [1, 2, 4]
