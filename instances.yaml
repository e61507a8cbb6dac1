version: 1
arches: [gfx942, gfx950, gfx1151, sm_90]
sets:
  quickstart:
    - op: attention
      dtype: [fp16, bf16]
      head_dim: [64, 128]
