#include "attention_backward/select.h"

#include "attention/conditions.h"
#include "attention_backward/grids.h"

typedef attention_backward_row row_type;
typedef attention_backward_call call_type;

static fit match(const void* any_row, const void* any_call, count splits, char* why) {
  (void)splits;
  const row_type* row = any_row;
  const call_type* call = any_call;
  const attention_call* forward = &call->forward;
  NEED_VARIANT(why, row, forward);
  NEED(why, THIS_SERIES, row->dtype == forward->dtype, "has dtype %s, not %s",
       MATRIX_DTYPE_NAMES[row->dtype], MATRIX_DTYPE_NAMES[forward->dtype]);
  NEED_HEAD_DIMS(why, row, forward);
  NEED(why, THIS_SERIES, forward->drops || !row->drops || row->scores != SCORES_PLAIN,
       "serves only calls with dropout");
  NEED_SCORES(why, row, forward);
  NEED_MASKS(why, row, forward);
  NEED(why, THIS_SERIES, row->drops || !forward->drops,
       "has no dropout, and dropout_p needs `dropout: with`");
  NEED(why, THIS_SERIES, row->query_pass.own || !call->problem.deterministic,
       "sums up dq by atomic additions, and deterministic needs `passes: 2`");
  NEED(why, THIS_SERIES, row->query_pass.own || !is_present(&call->problem.dbias),
       "has one pass, and the gradient of a bias needs `passes: 2`");
  NEED(why, THIS_SERIES, !row->tensor_maps || !call->needs_no_maps,
       "is warp_specialized, and an empty, broadcast or reversed %s needs baseline",
       call->needs_no_maps);
  NEED(why, THIS_SERIES, row->narrow || !call->needs_narrow,
       "needs rows of %s that are aligned to 16 bytes, and go forwards by at most 2 MiB",
       call->needs_narrow);
  return SERVES;
}

/* A query pass has three products to the key pass's four. */
static estimate cost(const void* any_row, const void* any_call) {
  const row_type* row = any_row;
  const call_type* call = any_call;
  const pass_grid keys = key_grid(row, &call->forward, call->problem.num_splits);
  const double queries = row->query_pass.own ? query_grid(row, &call->forward).time : keys.time;
  return (estimate){row->work * (4 * keys.time + 3 * queries), keys.splits};
}

static int size_of(const void* row) { return ((const row_type*)row)->head_dim; }

static void suggest(char* text, const char* opening, const void* any_call) {
  const call_type* call = any_call;
  const attention_call* forward = &call->forward;
  append(text, "%s, dtype: %s", opening, MATRIX_DTYPE_NAMES[forward->dtype]);
  suggest_head_dims(text, forward);
  if (forward->needs_general) append(text, ", scores: general");
  if (forward->drops) append(text, ", dropout: with");
  if (call->needs_narrow) append(text, ", loads: narrow");
  suggest_extras(text, forward);
  append(text, "}");
  if (call->problem.variant) return;
  append(text, "\nThe shipped matrix has faster kernels for every call, in the set `training`: "
               "pass `--set default --set training`.");
}

const selector ATTENTION_BACKWARD = {&attention_backward_table, match, suggest,
                                     .cost = cost, .size_of = size_of,
                                     .tuning = &attention_backward_tuning, .split_axis = "queries"};
