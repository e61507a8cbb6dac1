#include "attention/splits.h"

#include "attention/arguments.h"

/* With fewer keys, a split costs more to store and merge than it saves. */
enum { FEWEST_DECODE_KEYS = 128, FEWEST_PREFILL_KEYS = 512 };

enum {
  SHORT_SPLIT_KEYS = 512, /* Fixed splits no longer than this gain nothing from being evened out. */
  LARGEST_TEAM = 8,
  MOST_WORKGROUPS = 1 << 15, /* A Cut counts its pieces in 16 bits. */
  MOST_PART_BYTES = 128 << 20, /* Of the invariant order's slots, however loose the bounds. */
};

/* Beside prefill sequences, those that decode nearly always have one query. */
count expected_decode_rows(const attention_call* call) {
  const count queries = only_decodes(call) ? call->max_seqlen_q : 1;
  return queries * call->group;
}

count keys_in_reach(const attention_call* call, count queries) {
  return least(call->max_seqlen_k, call->window_left + queries);
}

/* As many splits as fill the device once, but no more than are worthwhile. */
static count splits_to_fill(count workgroups, count resident, count worthwhile) {
  return most(1, least(least(resident / most(1, workgroups), worthwhile), MAX_SPLITS));
}

count slot_bytes(const attention_call* call) { return sizeof(float) * (call->head_dim_v + 2); }

static count steps_over(const attention_row* row, count keys) {
  return ceil_div(most(1, keys), row->tile_kv);
}

count resident_workgroups(const attention_row* row, const attention_call* call) {
  return (count)call->on.compute_units * row->workgroups_per_cu;
}

/* How many tiles the batch has at most, for each KV head. */
static count packed_tiles(const attention_row* row, const attention_call* call, count queries) {
  const count tiles = times(call->batch, ceil_div(times(queries, call->group), row->tile_q));
  if (!is_packed(call)) return tiles;
  return least(tiles, times(call->capacity_q, call->group) / row->tile_q + call->batch);
}

count fixed_splits(const attention_row* row, const attention_call* call, count queries) {
  if (call->problem.num_splits) return call->problem.num_splits;
  const count keys = keys_in_reach(call, most(queries, MAX_DECODE_QUERIES));
  const count splits = splits_to_fill(times(call->kv_heads, packed_tiles(row, call, queries)),
                                      resident_workgroups(row, call), keys / FEWEST_DECODE_KEYS);
  /* The longest share decides the time, so take the fewest splits that keep it as short. */
  return ceil_div(steps_over(row, keys), ceil_div(steps_over(row, keys), splits));
}

/* The most steps that the launch's tiles can have in all. */
static count longest_line(const attention_row* row, const attention_call* call, count queries) {
  return times(times(call->kv_heads, packed_tiles(row, call, queries)),
               steps_over(row, keys_in_reach(call, queries)) + HIPKILN_OVERHEAD_STEPS);
}

bool prefers_even_shares(const attention_row* row, const attention_call* call, count queries) {
  if (call->problem.num_splits || longest_line(row, call, queries) > INT32_MAX) return false;
  const count tiles = times(call->kv_heads, packed_tiles(row, call, queries));
  const count units = call->on.compute_units;
  if (queries > MAX_DECODE_QUERIES && (is_packed(call) || tiles > units)) return true;

  /* Fixed splits save a search of the lengths, and often the merge, but may load CUs unevenly. */
  const count splits = fixed_splits(row, call, queries), workgroups = times(tiles, splits);
  if (keys_in_reach(call, queries) <= splits * SHORT_SPLIT_KEYS) return false;
  if (lengths_vary(call) && call->batch > 1) return true;
  return ceil_div(workgroups, units) * units > 1.1 * workgroups;
}

/* Whether teams of that size divide the tiles of every strip, over all KV heads. A packed sequence
 * may have any number of queries, so there only the whole tiles of one query count. */
static bool divides_strips(const attention_row* row, const attention_call* call, count tiles,
                           count team_size) {
  if (is_packed(call)) {
    const count of_query = call->group % row->tile_q ? 1 : call->group / row->tile_q;
    return times(call->kv_heads, of_query) % team_size == 0 &&
           times(call->kv_heads, HIPKILN_STRIP_TILES) % team_size == 0;
  }
  return times(call->kv_heads, tiles % HIPKILN_STRIP_TILES) % team_size == 0 &&
         times(call->kv_heads, least(tiles, HIPKILN_STRIP_TILES)) % team_size == 0;
}

void form_teams(const attention_row* row, const attention_call* call, count queries,
                hipkiln_attention_args* args) {
  const count rows = times(queries, args->group), tiles = ceil_div(rows, row->tile_q);
  const count room = least(resident_workgroups(row, call), MOST_WORKGROUPS);
  /* Take the largest team that leaves few workgroups over, or a few more if tiles share keys. */
  const count most_unused = room / (tiles > 1 ? 30 : 50);
  count size = LARGEST_TEAM;
  while (!divides_strips(row, call, tiles, size) || room % size > most_unused) --size;

  args->team_size = size;
  args->strip_queries = ceil_div(HIPKILN_STRIP_TILES * row->tile_q, args->group);
  args->split_rows = least(rows, row->tile_q);
  /* A piece's results are fp32, and are stored and loaded: the traffic of a key for each row. */
  args->shortest_share = steps_over(row, most(FEWEST_DECODE_KEYS, 2 * args->split_rows));
  args->teams =
      least(room / size, ceil_div(longest_line(row, call, queries) / size, args->shortest_share));
  args->by_teams = divisor(args->teams);
  args->by_team_size = divisor(size);
  args->splits = 2 * args->teams;
  args->merges_per_cut =
      ceil_div(args->split_rows * ceil_div(call->head_dim_v, 16), HIPKILN_MERGE_THREADS);
}

count divide_into_parts(const attention_row* row, const attention_call* call, count queries,
                        hipkiln_attention_args* args) {
  const count all_heads = times(call->batch, call->heads);
  const count slots = MOST_PART_BYTES / times(all_heads, slot_bytes(call)); /* For each head. */
  const count reach = keys_in_reach(call, call->max_seqlen_q); /* It may start inside a stretch. */
  const count stretches = least(ceil_div(call->max_seqlen_k, row->stretch_keys),
                               ceil_div(reach, row->stretch_keys) + 1);
  const count wanted =
      most(1, least(stretches, call->problem.num_splits ? call->problem.num_splits : MAX_SPLITS));

  /* With more queries than these in each sequence, whole tiles fill the device twice. */
  const count few =
      most(MAX_DECODE_QUERIES, 2 * resident_workgroups(row, call) * row->tile_q / all_heads);
  count split_queries = call->max_seqlen_q;
  if (is_packed(call)) split_queries = least(least(split_queries, few), most(1, slots / wanted));
  args->split_queries = split_queries;
  args->splits = split_queries <= few ? most(1, least(wanted, slots / split_queries)) : 1;

  const count later_parts = times(packed_tiles(row, call, split_queries), args->splits - 1);
  return times(call->kv_heads, packed_tiles(row, call, queries) + later_parts);
}

count prefill_splits(const attention_row* row, const attention_call* call, count queries) {
  if (!row->instance.second_symbol || is_packed(call) || call->problem.num_splits) return 1;
  return splits_to_fill(times(call->batch * call->heads, ceil_div(queries, row->tile_q)),
                        call->on.compute_units,
                        keys_in_reach(call, row->tile_q) / FEWEST_PREFILL_KEYS);
}

static bool may_depend_on_position(const attention_call* call) {
  const bool has_window = least(call->window_left, call->window_right) < HIPKILN_MAX_SEQLEN;
  return has_window || has_extras(call) || call->needs_general || call->drops;
}

/* Their launch numbers these queries from 0, so no result may depend on a query's position. A
 * causal call loses nothing by that, since its short tiles fill the last round. */
count trailing_queries(const attention_row* row, const attention_call* call) {
  const count all_heads = call->batch * call->heads, units = call->on.compute_units;
  if (row->shares_keys || row->invariant || may_depend_on_position(call)) return 0;
  if (all_heads == 0 || all_heads > units) return 0;

  const count tiles = ceil_div(call->max_seqlen_q, row->tile_q);
  const count in_full_rounds = all_heads * tiles / units * units / all_heads;
  const count trailing = call->max_seqlen_q - in_full_rounds * row->tile_q;
  if (in_full_rounds == 0 || trailing <= 0) return 0;
  return prefill_splits(row, call, trailing) > 2 ? trailing : 0;
}
