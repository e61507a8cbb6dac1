/* Finds the few rows of an op that are worth ranking, however many there are.
 *
 * A family is the rows of an arch that differ only in size and tile. Its groups are those of one
 * size, the smallest first. The generator writes the index, and thins a group that is large.
 */
#pragma once

#include "planner.h"

typedef struct row_group {
  int first, count; /* In `grouped`. */
  int next_family;  /* Its first group. */
} row_group;

typedef struct named_row {
  const char* name;
  int row;
} named_row;

typedef struct row_index {
  const int* grouped;
  const row_group* groups;
  int first_group[ARCH_COUNT + 1];
  const named_row* by_name;
  int row_count;
} row_index;

typedef enum next_offer { NEXT_ROW, NEXT_SIZE, NEXT_FAMILY } next_offer;

/* Offers the row with that name or, without one, the rows of each family's smallest size that
 * `consider` does not turn down. */
void offer_rows(const row_index* index, arch_id arch, const char* name,
                next_offer (*consider)(int row, void* context), void* context);
