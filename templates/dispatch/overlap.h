/* Whether strided views share memory. The exact answer is NP-hard, so these err towards yes, but
 * only for views that no slicing or transposing of one array gives. */
#pragma once

#include "tensor.h"

bool may_overlap(const hipkiln_tensor* a, const hipkiln_tensor* b);
bool may_overlap_itself(const hipkiln_tensor* t);

/* Whether it starts below address 0 or ends past the last one. */
bool wraps_around(const hipkiln_tensor* t);
