/* An op's rows, one for each instance, and an index that finds the few that are worth ranking.
 *
 * A series is the rows of an arch that differ only in size and tile. Its groups are those of one
 * size, the smallest first. The generator writes the table, and thins a group that is large.
 */
#pragma once

#include "tuning.h"

typedef struct kernel {
  const char* symbol;
  int threads, lds_bytes;
} kernel;

/* Every op's row starts with this. */
typedef struct instance {
  kernel main;               /* Its symbol is the instance's name. */
  const char* second_symbol; /* Of the kernel that joins the results of splits, if it has one. */
  arch_id arch;
} instance;

typedef struct row_group {
  int first, count; /* Its range in `grouped`. */
  int next_series;  /* The first group of the next series. */
} row_group;

typedef struct named_row {
  const char* name;
  int row;
} named_row;

typedef struct row_table {
  const char* op;
  const void* rows;
  int row_count, row_bytes;
  const int* grouped; /* The numbers of the rows to rank, a group at a time. */
  const row_group* groups;
  int first_group[ARCH_COUNT + 1]; /* Of each arch, and then the end of the last. */
  const named_row* by_name;        /* Every row, sorted by name. */
  const tuning_table* tuned;
} row_table;
