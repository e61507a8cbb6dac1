#include "attention/prelude.h"

#include "attention/masks.h"
#include "attention/variants.h"
#include "planner.h"

/* An axis that the mask broadcasts is stored once. */
static count stored(const hipkiln_tensor* mask, int axis) {
  return stride_bytes(mask, axis) ? length(mask, axis) : 1;
}

static hipkiln_status place_bits(hipkiln_plan* plan, const attention_call* call, prelude* p) {
  const hipkiln_tensor* mask = &call->problem.mask;
  const count batch = stored(mask, -4), heads = stored(mask, -3), queries = stored(mask, -2);
  const count row_bytes = 4 * ceil_div(length(mask, -1), 32);
  const count head_bytes = times(queries, row_bytes), batch_bytes = times(heads, head_bytes);
  const count bytes = times(batch, batch_bytes);
  if (bytes / 4 > INT32_MAX) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "mask has over 2^36 elements; split the batch");
  }
  p->args.stored_heads = heads, p->args.stored_queries = queries, p->args.stored_words = bytes / 4;
  const hipkiln_rows rows = {claim_part(&call->problem.workspace, &p->bytes, bytes),
                             (batch > 1) * batch_bytes, (queries > 1) * row_bytes,
                             (heads > 1) * head_bytes};
  p->args.extras.mask = (hipkiln_bit_mask){rows, length(mask, -2), length(mask, -1)};
  return HIPKILN_OK;
}

static void place_routes(const attention_call* call, prelude* p) {
  const count heads = p->args.stored_heads;
  const count words = 1 + ceil_div(call->max_seqlen_k, p->row->tile_kv);
  p->route_workgroups = times(times(p->args.args.tiles, is_packed(call) ? 1 : call->batch), heads);
  void* const data =
      claim_part(&call->problem.workspace, &p->bytes, times(p->route_workgroups, 4 * words));
  p->args.extras.routes = (hipkiln_routes){data, words, heads};
}

hipkiln_status size_prelude(hipkiln_plan* plan, const attention_row* row,
                            const attention_call* call, const hipkiln_attention_args* grid,
                            prelude* p) {
  *p = (prelude){.row = row, .args = {.args = *grid, .mask = byte_mask(call)}};
  p->args.extras.key_spans = query_lists(&call->problem.key_spans);
  p->args.args.extras = claim_part(&call->problem.workspace, &p->bytes, sizeof p->args.extras);
  TRY(read_variant_arguments(plan, row->variant, call, &p->args.extras.variant));
  if (!has_mask(call)) return HIPKILN_OK;
  TRY(place_bits(plan, call, p));
  if (!row->shares_keys) place_routes(call, p);
  return HIPKILN_OK;
}

hipkiln_status add_prelude(hipkiln_plan* plan, const prelude* sized) {
  const instance* of = &sized->row->instance;
  const kernel own = {sized->row->prelude, HIPKILN_PRELUDE_THREADS, HIPKILN_PRELUDE_LDS_BYTES};
  hipkiln_prelude_args args = sized->args;
  const count packing = ceil_div(most(args.stored_words, 1), HIPKILN_PRELUDE_THREADS);
  TRY(add_launch(plan, of, &own, packing, &args, sizeof args));
  if (!sized->route_workgroups) return HIPKILN_OK;
  args.lists_routes = true;
  return add_launch(plan, of, &own, sized->route_workgroups, &args, sizeof args);
}
