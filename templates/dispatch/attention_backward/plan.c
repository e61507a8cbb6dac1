/* The backward pass's entry points: lays out the workspace, and lists an instance's launches. */
#include "attention/arguments.h"
#include "attention/layouts.h"
#include "attention/maps.h"
#include "attention/masks.h"
#include "attention/variants.h"
#include "attention_backward/grids.h"
#include "attention_backward/select.h"
#include "hipkiln/attention_backward/args.h"
#include "planner.h"

_Static_assert(sizeof(hipkiln_backward_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");
_Static_assert(sizeof(hipkiln_backward_prepare_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

enum { FILLING_THREADS = 1 << 17 }; /* Enough to keep a device's memory busy. */

typedef struct launches {
  hipkiln_plan* plan;
  const attention_backward_row* row;
  const attention_backward_call* call;
  hipkiln_backward_args args;
} launches;

static hipkiln_backward_args shared_arguments(const attention_backward_row* row,
                                              const attention_backward_call* call, count splits) {
  const hipkiln_attention_backward_problem* p = &call->problem;
  const hipkiln_attention_args forward = attention_arguments(&call->forward);
#define SAME(field) .field = forward.field
  return (hipkiln_backward_args){
      .dq = token_major(&p->dq), .dk = token_major(&p->dk), .dv = token_major(&p->dv),
      SAME(batch), SAME(heads), SAME(kv_heads), SAME(group), SAME(head_dim), SAME(head_dim_v),
      SAME(seqlen_q), SAME(seqlen_k), SAME(window_left), SAME(window_right),
      SAME(scale), SAME(softcap), SAME(cu_seqlens_q), SAME(cu_seqlens_k), SAME(seqlens_k),
      SAME(alibi_slopes), SAME(bias), SAME(bias_key_stride), SAME(bias_kind), SAME(dropout),
      .mask = byte_mask(&call->forward),
      .splits = splits,
      .query_tiles = numbered_tiles(&call->forward, false, row->key_pass.step),
      .key_tiles = numbered_tiles(&call->forward, true, row->key_pass.own),
      .max_seqlen_q = call->forward.max_seqlen_q,
      .max_seqlen_k = call->forward.max_seqlen_k,
  };
#undef SAME
}

static count query_rows(const launches* l) {
  const int rows = l->row->key_pass.step;
  return times(numbered_tiles(&l->call->forward, false, rows), l->args.heads * (count)rows);
}

static count key_rows(const launches* l) {
  const int rows = l->row->key_pass.own;
  return times(numbered_tiles(&l->call->forward, true, rows), l->args.kv_heads * (count)rows);
}

/* See attention_backward/workspace.h. */
static hipkiln_status lay_out_workspace(launches* l) {
  const attention_backward_row* row = l->row;
  hipkiln_backward_args* args = &l->args;
  const bool has_dbias = is_present(&l->call->problem.dbias);
  const count scores =
      times(times(args->batch, args->heads), times(args->max_seqlen_q, args->max_seqlen_k));
  const count partials = times(key_rows(l), args->splits * (row->head_dim + row->head_dim_v));
  const count runs = query_rows(l) / most(args->heads, 1) / HIPKILN_EDGE_ROWS;
  /* A bias's gradient is summed from every score within the spans, so none may be skipped. */
  const bool outlines_mask = args->mask.rows.data && !args->mask.rows.head_stride && !has_dbias;

  const hipkiln_workspace* workspace = &l->call->problem.workspace;
  count bytes = 0;
#define WORDS(words) claim_part(workspace, &bytes, times(words, 4))
  args->notes = WORDS(times(query_rows(l), row->notes));
  args->sums = WORDS(times(query_rows(l), row->sum_dims));
  if (args->splits > 1) args->partials = WORDS(partials);
  if (has_dbias) args->score_gradients = WORDS(scores);
  if (outlines_mask) args->cores = WORDS(2 * runs);
  if (outlines_mask || is_present(&l->call->problem.key_spans)) args->hulls = WORDS(2 * runs);
  if (row->variant) args->variant = WORDS(sizeof *args->variant / 4);
#undef WORDS
  return claim_workspace(l->plan, *workspace, bytes, 0);
}

/* A launch of the kernel before the passes, or of the one after them. */
static hipkiln_status add_edge(const launches* l, const char* symbol, int lds_bytes,
                               count workgroups, const void* args, size_t args_bytes) {
  const kernel edge = {symbol, HIPKILN_EDGE_THREADS, lds_bytes};
  if (workgroups == 0) return HIPKILN_OK;
  return add_launch(l->plan, &l->row->instance, &edge, workgroups, args, args_bytes);
}

static hipkiln_status add_prepare(const launches* l) {
  const hipkiln_attention_backward_problem* p = &l->call->problem;
  hipkiln_backward_prepare_args all = {
      .args = l->args,
      .dout = token_major(&p->dout),
      .out = token_major(&p->out),
      .lse = head_major(&p->lse, 0),
      .dlse = head_major(&p->dlse, 0),
      .key_spans = query_lists(&p->key_spans),
  };
  TRY(read_variant_arguments(l->plan, l->row->variant, &l->call->forward, &all.variant));
  const int lds_bytes = l->row->masks == MASKS_ANY ? HIPKILN_EDGE_LDS_BYTES : 0;
  const count workgroups = query_rows(l) / HIPKILN_EDGE_ROWS;
  return add_edge(l, l->row->prepare, lds_bytes, workgroups, &all, sizeof all);
}

static hipkiln_status add_pass(const launches* l, bool of_keys, pass_grid grid) {
  if (workgroups_of(grid) == 0) return HIPKILN_OK;
  const hipkiln_attention_backward_problem* p = &l->call->problem;
  const instance* of = &l->row->instance;
  const kernel query_pass = {of->second_symbol, of->main.threads, l->row->query_lds_bytes};
  const kernel* launched = of_keys ? &of->main : &query_pass;
  const hipkiln_tensor *keys[] = {&p->k, &p->v}, *queries[] = {&p->q, &p->dout};
  const hipkiln_tensor **own = of_keys ? keys : queries, **walked = of_keys ? queries : keys;
  hipkiln_backward_args args = l->args;
  args.tiles = grid.tiles, args.all_heads = grid.all_heads, args.section_heads = grid.section_heads;
  args.round = grid.round;

  if (!l->row->tensor_maps) {
    const hipkiln_backward_pass_args all = {args, {token_major(own[0]), token_major(own[1])},
                                            {token_major(walked[0]), token_major(walked[1])}};
    return add_launch(l->plan, of, launched, workgroups_of(grid), &all, sizeof all);
  }
  typedef hipkiln_backward_mapped_args mapped;
  const pass_tiles tiles = of_keys ? l->row->key_pass : l->row->query_pass;
  const mapped all = {.args = args};
  TRY(add_launch(l->plan, of, launched, workgroups_of(grid), &all, sizeof all));
  for (int i = 0; i < 2; ++i) {
    TRY(add_map_of_rows(l->plan, own[i], offsetof(mapped, own) + i * sizeof all.own[0], tiles.own));
    TRY(add_map_of_rows(l->plan, walked[i], offsetof(mapped, walked) + i * sizeof all.own[0],
                        tiles.step));
  }
  return HIPKILN_OK;
}

/* Fills in what the gradient of a bias needs, and returns its number of workgroups. Threads share
 * an element only if there are too few elements to fill the device. */
static count share_out_bias(const launches* l, hipkiln_backward_finish_args* all) {
  const hipkiln_tensor* dbias = &l->call->problem.dbias;
  if (!is_present(dbias) || is_empty(dbias)) return 0;
  all->dbias = head_major(dbias, 1), all->dbias_key_stride = stride_bytes(dbias, -1);
  all->bias_batch = length(dbias, -4), all->bias_heads = length(dbias, -3);
  all->bias_queries = length(dbias, -2), all->bias_keys = length(dbias, -1);
  const count rows = times(times(all->bias_batch, all->bias_heads), all->bias_queries);
  const count terms = times(all->bias_heads == 1 ? l->args.heads : 1,
                            all->bias_queries == 1 ? l->args.max_seqlen_q : 1);
  count slices = 1;
  while (slices < least(terms, HIPKILN_EDGE_THREADS) &&
         times(rows, all->bias_keys * slices) < FILLING_THREADS) {
    slices *= 2;
  }
  const count keys_at_once =
      HIPKILN_EDGE_THREADS / slices * (slices == 1 ? HIPKILN_BIAS_ROUNDS : 1);
  all->bias_slices = slices, all->bias_row_sections = ceil_div(all->bias_keys, keys_at_once);
  return times(rows, all->bias_row_sections);
}

static hipkiln_status add_finish(const launches* l) {
  const hipkiln_attention_backward_problem* p = &l->call->problem;
  hipkiln_backward_finish_args all = {
      .args = l->args,
      .key_tokens = length(&p->k, -3),
      .sinks = {p->sinks.data, stride_bytes(&p->sinks, -1)},
      .dsinks = p->dsinks.data,
      .dsinks_stride = stride_bytes(&p->dsinks, -1),
      .sinks_kind = float_kind(&p->sinks),
      .key_spans = query_lists(&p->key_spans),
  };
  const count sinks = is_present(&p->dsinks) ? l->args.heads : 0, bias = share_out_bias(l, &all);
  const count keys = l->args.splits > 1 ? key_rows(l) / HIPKILN_EDGE_ROWS : 0;
  const count queries = l->row->sum_dims ? query_rows(l) / HIPKILN_EDGE_ROWS : 0;
  const count packed_tokens = most(is_present(&p->cu_seqlens_q) * length(&p->q, -3),
                                   is_present(&p->cu_seqlens_k) * length(&p->k, -3));
  const count clearing = least(ceil_div(packed_tokens, 16), 2ll * l->call->on.compute_units);
  all.sink_workgroups = sinks, all.clearing_workgroups = clearing;
  all.bias_workgroups = bias, all.key_workgroups = keys;
  return add_edge(l, l->row->finish, HIPKILN_EDGE_LDS_BYTES,
                  sinks + clearing + bias + keys + queries, &all, sizeof all);
}

static hipkiln_status plan_call(hipkiln_plan* plan, attention_backward_call* call, request asked) {
  TRY(read_backward_call(plan, call));
  asked.splits = call->problem.num_splits;
  choice chosen;
  TRY(select_row(plan, &ATTENTION_BACKWARD, &asked, &chosen));
  const attention_backward_row* row = chosen.row;
  launches l = {plan, row, call, shared_arguments(row, call, chosen.splits)};
  TRY(lay_out_workspace(&l));
  TRY(add_prepare(&l));
  TRY(add_pass(&l, true, key_grid(row, &call->forward, chosen.splits)));
  if (row->query_pass.own) TRY(add_pass(&l, false, query_grid(row, &call->forward)));
  return add_finish(&l);
}

ENTRY_POINTS(attention_backward, plan_call)
