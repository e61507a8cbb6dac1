#include "index.h"

static int find_row(const row_index* index, const char* name) {
  for (int low = 0, high = index->row_count; low < high;) {
    const int middle = (low + high) / 2;
    const int order = strcmp(name, index->by_name[middle].name);
    if (order == 0) return index->by_name[middle].row;
    if (order < 0) high = middle;
    if (order > 0) low = middle + 1;
  }
  return -1;
}

void offer_rows(const row_index* index, arch_id arch, const char* name,
                next_offer (*consider)(int row, void* context), void* context) {
  if (name) {
    const int row = find_row(index, name);
    if (row >= 0) consider(row, context);
    return;
  }
  for (int at = index->first_group[arch]; at < index->first_group[arch + 1];) {
    const row_group* group = &index->groups[at];
    next_offer next = NEXT_ROW;
    for (int i = 0; i < group->count && next == NEXT_ROW; ++i) {
      next = consider(index->grouped[group->first + i], context);
    }
    at = next == NEXT_SIZE ? at + 1 : group->next_family;
  }
}
