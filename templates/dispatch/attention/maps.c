#include "attention/maps.h"

#include "hipkiln/attention/args.h"
#include "planner.h"

enum { PANEL_BYTES = 128 }; /* Of SwizzledTile, in nvidia/wgmma.h. */

int box_rows(const attention_row* row, const attention_call* call) {
  const hipkiln_attention_problem* p = &call->problem;
  if (!can_be_mapped(&p->k) || !can_be_mapped(&p->v)) return 0;
  if (!is_present(&p->block_table)) return row->tile_kv;
  const count rows = common_divisor(length(&p->k, -3), row->tile_kv);
  return rows % HIPKILN_FEWEST_BOX_ROWS ? 0 : rows;
}

hipkiln_status add_map_of_rows(hipkiln_plan* plan, const hipkiln_tensor* t, size_t kernarg_offset,
                               int rows) {
  hipkiln_tensor_map map = {t->data, kernarg_offset, element_bytes(t),
                            .box = {PANEL_BYTES / element_bytes(t), rows, 1, 1}};
  const int axes[] = {-1, -3, -2, -4};
  for (int i = 0; i < 4; ++i) map.shape[i] = length(t, axes[i]);
  for (int i = 1; i < 4; ++i) map.stride_bytes[i - 1] = most(16, stride_bytes(t, axes[i]));
  return add_tensor_map(plan, map);
}

hipkiln_status add_attention_maps(hipkiln_plan* plan, const attention_row* row,
                                  const attention_call* call) {
  typedef hipkiln_attention_mapped_args mapped;
  const hipkiln_attention_problem* p = &call->problem;
  const int rows = box_rows(row, call);
  if (!rows) return HIPKILN_OK;
  if (!row->paged) TRY(add_map_of_rows(plan, &p->q, offsetof(mapped, q_map), row->tile_q));
  TRY(add_map_of_rows(plan, &p->k, offsetof(mapped, k_map), rows));
  return add_map_of_rows(plan, &p->v, offsetof(mapped, v_map), rows);
}
