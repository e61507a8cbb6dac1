#include "tuning.h"

/* The distance between two shapes is the product of the ratios of their sizes. */
enum { FARTHEST = 2 };

typedef struct nearest {
  const tuned_shape* shape;
  double distance; /* FARTHEST while there is no shape. */
} nearest;

/* The first shape that does not come before this kind and first size. */
static int first_from(const tuning_table* table, const int* kind, count size) {
  int low = 0;
  for (int high = table->count; low < high;) {
    const int middle = (low + high) / 2;
    const tuning_key* own = &table->shapes[middle].key;
    int i = 0;
    while (i < KEY_KINDS && own->kind[i] == kind[i]) ++i;
    if (i < KEY_KINDS ? own->kind[i] < kind[i] : own->size[0] < size) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/* Takes the shape if it is the nearest so far. False if its first size alone is too far. */
static bool consider(const tuned_shape* shape, const tuning_key* key, nearest* best) {
  double larger = 1, smaller = 1;
  for (int i = 0; i < KEY_SIZES; ++i) {
    const count x = most(1, shape->key.size[i]), y = most(1, key->size[i]);
    larger *= most(x, y);
    smaller *= least(x, y);
    if (larger > best->distance * smaller) return i > 0;
  }
  if (!best->shape || larger / smaller < best->distance) *best = (nearest){shape, larger / smaller};
  return true;
}

/* Outward from the key's first size, so that each find narrows the rest of the search. */
static void search(const tuning_table* table, const tuning_key* key, nearest* best) {
  const int first = first_from(table, key->kind, 0), end = first_from(table, key->kind, INT64_MAX);
  const int middle = first_from(table, key->kind, key->size[0]);
  for (int i = middle; i < end; ++i) {
    if (!consider(&table->shapes[i], key, best)) break;
  }
  for (int i = middle - 1; i >= first; --i) {
    if (!consider(&table->shapes[i], key, best)) break;
  }
}

const tuned_shape* find_tuned(const tuning_table* tables, target on, const tuning_key* key) {
  /* One for each kind of table, the preferred first: this product's before other products', and
   * within those, one that counts CUs before one that counts WGPs. */
  nearest best[] = {{NULL, FARTHEST}, {NULL, FARTHEST}, {NULL, FARTHEST}, {NULL, FARTHEST}};
  for (const tuning_table* table = tables; table->shapes; ++table) {
    const bool by_cus = table->compute_units == on.compute_units;
    const bool by_wgps = table->compute_units * ARCHES[on.arch].cus_per_wgp == on.compute_units;
    if (table->arch != on.arch || !(by_cus || by_wgps)) continue;
    const bool is_own = on.product && strcmp(on.product, table->shapes->product) == 0;
    search(table, key, &best[2 * !is_own + !by_cus]);
  }
  const tuned_shape* shape = NULL;
  for (int i = 0; !shape && i < 4; ++i) shape = best[i].shape;
  return shape && shape->row != UNTUNED ? shape : NULL;
}
