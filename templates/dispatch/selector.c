#include "selector.h"

static const instance* row_at(const row_table* table, int index) {
  return (const instance*)((const char*)table->rows + (size_t)index * table->row_bytes);
}

static const instance* row_named(const row_table* table, const char* name) {
  for (int low = 0, high = table->row_count; low < high;) {
    const int middle = (low + high) / 2;
    const int order = strcmp(name, table->by_name[middle].name);
    if (order == 0) return row_at(table, table->by_name[middle].row);
    if (order < 0) high = middle;
    if (order > 0) low = middle + 1;
  }
  return NULL;
}

static bool is_candidate(const request* asked, const instance* row) {
  return row->arch == asked->on.arch &&
         (!asked->instance || strcmp(asked->instance, row->main.symbol) == 0);
}

static fit fit_of(const selector* op, const request* asked, const void* row, char* why) {
  return op->match(row, asked->call, asked->splits, why);
}

static choice with_cost(const selector* op, const request* asked, const void* row) {
  const estimate own = op->cost ? op->cost(row, asked->call) : (estimate){0, 1};
  return (choice){row, own.splits, own.cost, NULL};
}

bool serves(const selector* op, const request* asked, const void* row) {
  return is_candidate(asked, row) && fit_of(op, asked, row, NULL).ruled_out == NO_ROW;
}

choice tuned_row(const selector* op, const request* asked) {
  const tuning_rules* rules = op->tuning;
  if (!rules || asked->instance || asked->splits) return (choice){0};
  const tuning_key key = rules->key_of(asked->call);
  const tuned_shape* shape = find_tuned(op->table->tuned, asked->on, &key);
  if (!shape) return (choice){0};

  const instance* row = row_at(op->table, shape->row);
  count splits = 1;
  if (shape->splits != 1) { /* The call gets no more workgroups than were measured. */
    const count measured = times(shape->splits, rules->tiles(row, &shape->key));
    splits = measured / most(1, rules->tiles(row, &key));
    splits = most(1, least(splits, rules->most_splits(row, asked->call)));
  }
  if (op->match(row, asked->call, splits, NULL).ruled_out != NO_ROW) return (choice){0};
  return (choice){row, splits, 0, shape};
}

/* Ranks the rows of the smallest size in each series that is large enough. */
choice cheapest_row(const selector* op, const request* asked) {
  const row_table* table = op->table;
  choice best = {0};
  if (asked->instance) {
    const instance* row = row_named(table, asked->instance);
    return row && serves(op, asked, row) ? with_cost(op, asked, row) : best;
  }
  const int* first_group = &table->first_group[asked->on.arch];
  for (int at = first_group[0]; at < first_group[1];) {
    const row_group* group = &table->groups[at];
    scope ruled_out = NO_ROW;
    for (int i = 0; i < group->count && ruled_out <= THIS_ROW; ++i) {
      const instance* row = row_at(table, table->grouped[group->first + i]);
      ruled_out = fit_of(op, asked, row, NULL).ruled_out;
      if (ruled_out != NO_ROW) continue;
      const choice own = with_cost(op, asked, row);
      if (!best.row || own.cost < best.cost) best = own;
    }
    at = ruled_out == THIS_SIZE ? at + 1 : group->next_series;
  }
  return best;
}

static const instance* nearest_row(const selector* op, const request* asked) {
  const instance* nearest = NULL;
  int nearness = 0;
  for (int i = 0; i < op->table->row_count; ++i) {
    const instance* row = row_at(op->table, i);
    if (!is_candidate(asked, row)) continue;
    const fit own = fit_of(op, asked, row, NULL);
    const bool is_larger = own.nearness == nearness && own.ruled_out == THIS_SIZE && op->size_of &&
                           op->size_of(row) > op->size_of(nearest);
    if (own.nearness > nearness || is_larger) nearest = row, nearness = own.nearness;
  }
  return nearest;
}

/* What is left of the longer name without the start and the end that the two have in common. */
static count distance_between(const char* a, const char* b) {
  const count of_a = strlen(a), of_b = strlen(b), shorter = least(of_a, of_b);
  count start = 0, end = 0;
  while (start < shorter && a[start] == b[start]) ++start;
  while (start + end < shorter && a[of_a - 1 - end] == b[of_b - 1 - end]) ++end;
  return most(of_a, of_b) - start - end;
}

/* For a misspelt instance: appends the nearest name, if less than half of it would change. */
static void suggest_name(char* text, const row_table* table, const request* asked) {
  const char* nearest = NULL;
  count limit = strlen(asked->instance) / 2;
  for (int i = 0; i < table->row_count; ++i) {
    const instance* row = row_at(table, i);
    const count distance = distance_between(row->main.symbol, asked->instance);
    if (row->arch == asked->on.arch && distance < limit) {
      nearest = row->main.symbol, limit = distance;
    }
  }
  if (nearest) append(text, "; did you mean %s?", nearest);
}

hipkiln_status refuse_call(hipkiln_plan* plan, const selector* op, const request* asked) {
  const char *name = op->table->op, *arch = ARCHES[asked->on.arch].name;
  const instance* nearest = nearest_row(op, asked);
  char* text = plan->message;
  if (nearest) {
    if (!asked->instance) append(text, "no instance serves this %s call. The nearest, ", name);
    append(text, asked->instance ? "%s " : "%s, ", nearest->main.symbol);
    fit_of(op, asked, nearest, text);
  } else if (asked->instance) {
    append(text, "this library has no %s instance %.200s for %s", name, asked->instance, arch);
    suggest_name(text, op->table, asked);
  } else {
    append(text, "this library has no %s instance for %s", name, arch);
  }
  if (!asked->instance) {
    char opening[HIPKILN_MAX_MESSAGE_BYTES] = "";
    append(opening, "\n    - {op: %s, arches: [%s]", name, arch);
    append(text, ".\nTo serve the call, add this to a set in the matrix and build again:");
    op->suggest(text, opening, asked->call);
  }
  return HIPKILN_UNSUPPORTED;
}

static void describe_tuned(char* text, const selector* op, choice chosen) {
  append(text, "a tuning table decided: it was the fastest on %.100s for `%.700s`",
         chosen.tuned->product, chosen.tuned->problem);
  if (op->split_axis && chosen.splits > 1) {
    append(text, "; here it takes %lld splits of %s", chosen.splits, op->split_axis);
  }
}

static void describe_cost(char* text, const selector* op, choice own, choice chosen) {
  if (own.row == chosen.row) {
    append(text, "serves the call%s", op->cost ? " at the least estimated cost" : "");
  } else if (!chosen.row || own.cost < chosen.cost) {
    append(text, "would serve, but the heuristics do not rank it: see docs/tuning.md");
  } else if (own.cost == chosen.cost) { /* Both may be 0, if the problem is empty. */
    append(text, "would serve, at the same estimated cost");
  } else {
    append(text, "would serve, at %.2f times the estimated cost", own.cost / chosen.cost);
  }
  if (op->split_axis && own.splits > 1) {
    append(text, ", with %lld splits of %s", own.splits, op->split_axis);
  }
}

void report_row(const selector* op, const request* asked, const void* any_row, choice chosen,
                const char* remark) {
  const instance* row = any_row;
  if (row->arch != asked->on.arch) return;
  char text[HIPKILN_MAX_MESSAGE_BYTES] = "";
  if (!is_candidate(asked, row)) {
    append(text, "is not the instance that the call names");
  } else if (!serves(op, asked, row)) {
    fit_of(op, asked, row, text);
  } else if (chosen.tuned && row == chosen.row) {
    describe_tuned(text, op, chosen);
  } else if (chosen.tuned || remark) {
    append(text, "%s", chosen.tuned ? "would serve, but a tuning table decided" : remark);
  } else {
    describe_cost(text, op, with_cost(op, asked, row), chosen);
  }
  asked->verdict(asked->context, row->main.symbol, row == chosen.row, text);
}

hipkiln_status select_row(hipkiln_plan* plan, const selector* op, const request* asked,
                          choice* chosen) {
  *chosen = tuned_row(op, asked);
  if (!chosen->row) *chosen = cheapest_row(op, asked);
  for (int i = 0; asked->verdict && i < op->table->row_count; ++i) {
    report_row(op, asked, row_at(op->table, i), *chosen, NULL);
  }
  return chosen->row ? HIPKILN_OK : refuse_call(plan, op, asked);
}
