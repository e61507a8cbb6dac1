#include "verdicts.h"

void begin_entry(miss* missed) {
  append(missed->entries, "\n    - {op: %s, arches: [%s]", missed->op, ARCHES[missed->arch].name);
}

hipkiln_status refuse_miss(hipkiln_plan* plan, const miss* missed) {
  const char *op = missed->op, *arch = ARCHES[missed->arch].name;
  if (missed->named && missed->nearest) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s %s", missed->nearest, missed->reason);
  }
  if (missed->named) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "this library has no %s instance %.200s for %s", op,
                  missed->named, arch);
  }
  if (missed->nearest) {
    append(plan->message, "no instance serves this %s call. The nearest, %s, %s", op,
           missed->nearest, missed->reason);
  } else {
    append(plan->message, "this library has no %s instance for %s", op, arch);
  }
  return refuse(plan, HIPKILN_UNSUPPORTED,
                ".\nTo serve the call, add this to a set in the matrix and build again:%s",
                missed->entries);
}

void describe_rank(char* text, bool chosen, double cost, double chosen_cost) {
  if (chosen) {
    append(text, "serves the call at the least estimated cost");
  } else if (cost < chosen_cost) {
    append(text, "would serve, but the heuristics do not rank it: see docs/tuning.md");
  } else if (cost == chosen_cost) { /* Both may be 0, if the problem is empty. */
    append(text, "would serve, at the same estimated cost");
  } else {
    append(text, "would serve, at %.2f times the estimated cost", cost / chosen_cost);
  }
}
