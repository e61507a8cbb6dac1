#include "tuning.h"

enum { FARTHEST = 2 };

/* The table's order, as far as the first size. */
static bool comes_before(const tuned_shape* shape, target on, const int* kind, count size) {
  if (shape->arch != on.arch) return shape->arch < on.arch;
  if (shape->compute_units != on.compute_units) return shape->compute_units < on.compute_units;
  for (int i = 0; i < KEY_KINDS; ++i) {
    if (shape->key.kind[i] != kind[i]) return shape->key.kind[i] < kind[i];
  }
  return shape->key.size[0] < size;
}

static int first_from(tuning_table table, target on, const int* kind, count size) {
  int low = 0;
  for (int high = table.count; low < high;) {
    const int middle = (low + high) / 2;
    if (comes_before(&table.shapes[middle], on, kind, size)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static double distance(const tuning_key* a, const tuning_key* b) {
  double larger = 1, smaller = 1;
  for (int i = 1; i <= KEY_SIZES; ++i) { /* The first size last: it is known to be near. */
    const count x = most(1, a->size[i % KEY_SIZES]), y = most(1, b->size[i % KEY_SIZES]);
    if (x == y) continue;
    larger *= most(x, y);
    smaller *= least(x, y);
    if (larger > FARTHEST * smaller) return __builtin_inf();
  }
  return larger / smaller;
}

const tuned_shape* find_tuned(tuning_table table, target on, const tuning_key* key) {
  const int first = first_from(table, on, key->kind, key->size[0] / FARTHEST);
  const int end = first_from(table, on, key->kind, times(key->size[0], FARTHEST) + 1);
  const tuned_shape* nearest = NULL;
  double lowest_rank = __builtin_inf();
  for (const tuned_shape* shape = table.shapes + first; shape < table.shapes + end; ++shape) {
    double rank = distance(&shape->key, key);
    if (rank >= lowest_rank) continue;
    if (!on.product || strcmp(on.product, shape->product) != 0) rank += FARTHEST;
    if (rank < lowest_rank) nearest = shape, lowest_rank = rank;
  }
  return nearest && nearest->row != UNTUNED ? nearest : NULL;
}

count scale_splits(const tuned_shape* shape, count measured_tiles, count tiles, count limit) {
  if (shape->splits == 1) return 1;
  return most(1, least(times(shape->splits, measured_tiles) / most(1, tiles), limit));
}

void describe_tuned(char* text, const tuned_shape* shape) {
  append(text, "a tuning table decided: it was the fastest on %.100s for `%.700s`", shape->product,
         shape->problem);
}
