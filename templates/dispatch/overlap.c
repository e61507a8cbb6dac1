#include "overlap.h"

static count step_bytes(const hipkiln_tensor* t, int axis) {
  return magnitude(stride_bytes(t, axis));
}

static uint64_t lowest_address(const hipkiln_tensor* t) {
  uint64_t address = (uintptr_t)t->data;
  for (int axis = -t->rank; axis < 0; ++axis) {
    address += least(stride_bytes(t, axis), 0) * (length(t, axis) - 1);
  }
  return address;
}

/* The bytes spanned by the axes whose steps are no multiple of `period`; by all, if that is 0. */
static uint64_t reach_bytes(const hipkiln_tensor* t, count period) {
  uint64_t reach = element_bytes(t);
  for (int axis = -t->rank; axis < 0; ++axis) {
    const count step = step_bytes(t, axis);
    if (period == 0 || step % period != 0) reach += step * (length(t, axis) - 1);
  }
  return reach;
}

/* Seen modulo the period, each view lies in one interval. If those are apart, so are the views. */
static bool apart_modulo(const hipkiln_tensor* a, const hipkiln_tensor* b, count period) {
  const uint64_t from = lowest_address(a), to = lowest_address(b);
  if (period == 0) return to - from >= reach_bytes(a, 0) && from - to >= reach_bytes(b, 0);
  const uint64_t distance = (to % period + period - from % period) % period;
  return distance >= reach_bytes(a, period) && period - distance >= reach_bytes(b, period);
}

bool may_overlap(const hipkiln_tensor* a, const hipkiln_tensor* b) {
  if (is_empty(a) || is_empty(b) || apart_modulo(a, b, 0)) return false;
  for (int axis = -HIPKILN_MAX_RANK; axis < 0; ++axis) {
    if (apart_modulo(a, b, step_bytes(a, axis)) || apart_modulo(a, b, step_bytes(b, axis))) {
      return false;
    }
  }
  return true;
}

bool wraps_around(const hipkiln_tensor* t) {
  if (is_empty(t)) return false;
  const uint64_t lowest = lowest_address(t);
  return lowest + reach_bytes(t, 0) < lowest;
}

/* Each axis must step over everything that the axes with smaller steps span. */
bool may_overlap_itself(const hipkiln_tensor* t) {
  if (is_empty(t)) return false;
  for (int axis = -t->rank; axis < 0; ++axis) {
    count inner_bytes = element_bytes(t);
    for (int other = -t->rank; other < 0; ++other) {
      if (other != axis && step_bytes(t, other) <= step_bytes(t, axis)) {
        inner_bytes += step_bytes(t, other) * (length(t, other) - 1);
      }
    }
    if (length(t, axis) > 1 && step_bytes(t, axis) < inner_bytes) return true;
  }
  return false;
}
