#include "attention/sections.h"

#include "attention/arguments.h"
#include "attention/splits.h"

/* How much of K and V is in use at once. It is well inside the L2 of current GPUs. */
enum { SECTION_BYTES = 16 << 20 };

static count heads_that_fit(const attention_call* call) {
  const count kv_head_bytes = keys_in_reach(call, call->max_seqlen_q) *
                              (call->head_dim + call->head_dim_v) * element_bytes(&call->problem.k);
  return most(1, SECTION_BYTES / most(1, kv_head_bytes)) * call->group;
}

/* Widens a section for XcdTiles. Each die gets whole KV heads, and under a mask, the section lasts
 * at least two rounds of a persistent grid. */
static count heads_for_dies(count heads, count dies, const attention_call* call,
                            const hipkiln_attention_args* args) {
  const bool is_persistent = args->workgroups < args->work_items;
  const bool is_masked =
      call->masks || least(args->window_left, args->window_right) < args->seqlen_k;
  const count two_rounds = ceil_div(2ll * args->workgroups, most(1, args->tiles));
  const count step = dies * args->group;
  return ceil_div(most(heads, is_persistent && is_masked ? two_rounds : 0), step) * step;
}

/* Two rounds of a causal call load all workgroups equally, so a third would lengthen only some.
 * Instead, some workgroups take just two of the longest tiles each, which is a fair share, and the
 * others take the short ones. Returns how many do the former. */
static count pairing_workgroups(count dies, const hipkiln_attention_args* args) {
  const count items = args->work_items, two_rounds = 2ll * args->workgroups;
  const bool is_triangle = args->window_right == 0 && args->window_left >= args->seqlen_k &&
                           args->seqlen_q == args->seqlen_k && !args->cu_seqlens_q.data;
  if (!is_triangle || items <= two_rounds || items >= 2 * two_rounds) return 0;
  if (args->tiles < 8) return 0; /* Lengths then come in steps too coarse for the estimate. */

  /* Tile i costs about `longest - i`. The offset is its diagonal block, prologue and epilogue. */
  const count offset = 3 * times(args->batch, args->heads) / 2, longest = items + offset;
  const count half_share = ceil_div(times(items, items / 2 + offset), two_rounds);
  return least(most(longest - half_share, 0), args->workgroups - 1) / dies * dies;
}

void form_sections(const attention_row* row, const attention_call* call, count all_heads,
                   hipkiln_attention_args* args) {
  const count fitting = least(all_heads, heads_that_fit(call));
  const count heads =
      row->dies ? least(all_heads, heads_for_dies(fitting, row->dies, call, args)) : fitting;
  /* The heads left over make a section of their own, or in XcdTiles, join the last. */
  const count last = (row->dies ? all_heads / heads : ceil_div(all_heads, heads)) - 1;
  const count last_heads = all_heads - last * heads;
  args->sections = (hipkiln_sections){
      .last = last,
      .heads = heads,
      .last_heads = last_heads,
      .by_heads = divisor(heads),
      .by_last_heads = divisor(last_heads),
      .by_tiles = divisor(times(heads, most(1, args->tiles))),
  };
  if (row->dies) args->pairing_workgroups = pairing_workgroups(row->dies, args);
}
