/* Chooses the instances for a call, and says why. */
#pragma once

#include "attention/tuned.h"

/* With both, `decode` takes the sequences of up to MAX_DECODE_QUERIES and `prefill` the others. */
typedef struct attention_choice {
  const attention_row* prefill;
  const attention_row* decode;
  const tuned_shape* tuned; /* What decided, if not the heuristics. */
} attention_choice;

hipkiln_status choose_attention(hipkiln_plan* plan, const attention_call* call,
                                attention_choice* choice);

void report_attention(const attention_call* call, attention_choice choice, hipkiln_verdict verdict,
                      void* context);
