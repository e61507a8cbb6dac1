/* Chooses among the rows of any op through its `match` and `cost`, and says why. */
#pragma once

#include "message.h"
#include "table.h"

/* The rows that a failed condition rules out, which the selector then skips. */
typedef enum scope { NO_ROW, THIS_ROW, THIS_SIZE, THIS_SERIES } scope;

/* How well a row fits a call. */
typedef struct fit {
  scope ruled_out;
  int nearness; /* The line of the condition that it failed. */
} fit;

#define SERVES ((fit){NO_ROW, INT32_MAX})

/* One condition of a `match`, and what to say of a row that fails it. The further down a row gets,
 * the nearer it is to serving the call. */
#define NEED(why, ruled_out, condition, ...) \
  do {                                       \
    if (condition) break;                    \
    if (why) append(why, __VA_ARGS__);       \
    return (fit){ruled_out, __LINE__};       \
  } while (0)

typedef struct estimate {
  double cost; /* Good only for ranking. */
  count splits;
} estimate;

/* `row` and `call` are the op's own structs. */
typedef struct selector {
  const row_table* table;
  /* Whether a row serves the call with that many splits, or with any if that is 0. If not, and
   * `why` is not null, it appends the first reason. */
  fit (*match)(const void* row, const void* call, count splits, char* why);
  /* Appends matrix entries that would serve the call. Each starts with `opening`. */
  void (*suggest)(char* text, const char* opening, const void* call);

  /* The rest is optional. */
  estimate (*cost)(const void* row, const void* call); /* Without it, the first that serves wins. */
  int (*size_of)(const void* row); /* Of rows that are too small, the largest is the nearest. */
  const tuning_rules* tuning;
  const char* split_axis; /* If verdicts are to give the number of splits. */
} selector;

typedef struct request {
  const void* call;
  target on;
  const char* instance;    /* The one that the call names, or null. */
  count splits;            /* What the call asks for, or 0. */
  hipkiln_verdict verdict; /* Null unless the caller wants an explanation. */
  void* context;
} request;

typedef struct choice {
  const void* row; /* Null if none serves. */
  count splits;
  double cost;
  const tuned_shape* tuned; /* What decided, if not the costs. */
} choice;

/* Takes the tuned row, or else the cheapest, or else refuses the call. Gives every verdict. */
hipkiln_status select_row(hipkiln_plan* plan, const selector* op, const request* asked,
                          choice* chosen);

/* The steps of `select_row`, for an op that gives parts of one call to different rows. */

bool serves(const selector* op, const request* asked, const void* row);

/* None if no measured shape is near, or if the call forces its instance or its splits. */
choice tuned_row(const selector* op, const request* asked);

choice cheapest_row(const selector* op, const request* asked);

/* Names the nearest row, and what to add to the matrix. */
hipkiln_status refuse_call(hipkiln_plan* plan, const selector* op, const request* asked);

/* Gives the verdict on a row of the call's arch. A `remark` replaces the comparison of costs. */
void report_row(const selector* op, const request* asked, const void* row, choice chosen,
                const char* remark);
