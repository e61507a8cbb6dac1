#include "attention/variants.h"

#include "checks.h"

_Static_assert((int)HIPKILN_MAX_VARIANT_TENSORS == (int)HIPKILN_VARIANT_TABLES, "");
_Static_assert((int)HIPKILN_MAX_VARIANT_NUMBERS == (int)HIPKILN_VARIANT_SCALARS, "");

static hipkiln_status read_table(hipkiln_plan* plan, const variant_table* wanted,
                                 const hipkiln_tensor* t, const attention_call* call,
                                 hipkiln_variant_table* table) {
  const char* name = wanted->name;
  REQUIRE(plan, is_present(t), "the variant's %s is missing", name);
  TRY(require_dtype(plan, name, t, wanted->dtype));
  shape expected = {"its declared shape", wanted->rank, {0}};
  for (int i = 0; i < wanted->rank; ++i) {
    const count own = wanted->length[i];
    expected.length[i] = own == LENGTH_BATCH   ? call->batch
                         : own == LENGTH_HEADS ? call->heads
                         : own == LENGTH_ANY   ? length(t, i - wanted->rank)
                                               : own;
  }
  TRY(require_shape(plan, name, t, expected));
  REQUIRE(plan, !is_empty(t) || is_empty(&call->problem.q) || !call->batch,
          "%s is empty, so an index would have nothing to read", name);

  count extent = 0;
  table->data = t->data;
  for (int i = 0; i < 4; ++i) {
    const count stride = stride_bytes(t, i - 4), last = most(length(t, i - 4) - 1, 0);
    extent += times(magnitude(stride), last);
    table->last[i] = last, table->stride[i] = stride;
  }
  if (extent <= INT32_MAX) return HIPKILN_OK;
  return refuse(plan, HIPKILN_UNSUPPORTED, "%s spans %lld bytes, and the limit is 2^31", name,
                extent);
}

static hipkiln_status read_scalar(hipkiln_plan* plan, const variant_scalar* wanted, double value,
                                  unsigned* bits) {
  if (wanted->is_int) {
    REQUIRE(plan, INT32_MIN <= value && value <= INT32_MAX && value == (int32_t)value,
            "%s is %.17g; it must be a whole number that fits in 32 bits", wanted->name, value);
    *bits = (int32_t)value;
  } else {
    const float narrow = value;
    memcpy(bits, &narrow, sizeof narrow);
  }
  return HIPKILN_OK;
}

bool has_variant_arguments(const hipkiln_attention_problem* p) {
  bool any = p->variant_names && p->variant_names[0];
  for (int i = 0; i < HIPKILN_VARIANT_TABLES; ++i) any |= is_present(&p->variant_tensors[i]);
  for (int i = 0; i < HIPKILN_VARIANT_SCALARS; ++i) any |= p->variant_numbers[i] != 0;
  return any;
}

hipkiln_status read_variant_arguments(hipkiln_plan* plan, const variant_row* variant,
                                      const attention_call* call, hipkiln_variant_args* args) {
  if (!variant) return HIPKILN_OK;
  const hipkiln_attention_problem* p = &call->problem;
  const char* given = p->variant_names ? p->variant_names : "";
  REQUIRE(plan, strcmp(given, variant->names) == 0,
          "the variant takes %s, but variant_args has %s%.300s", variant->takes,
          given[0] ? "these tensors and numbers: " : "nothing", given);
  for (int i = 0; i < HIPKILN_VARIANT_TABLES && variant->tables[i].name; ++i) {
    TRY(read_table(plan, &variant->tables[i], &p->variant_tensors[i], call, &args->tables[i]));
  }
  for (int i = 0; i < HIPKILN_VARIANT_SCALARS && variant->scalars[i].name; ++i) {
    TRY(read_scalar(plan, &variant->scalars[i], p->variant_numbers[i], &args->scalars[i]));
  }
  return HIPKILN_OK;
}
