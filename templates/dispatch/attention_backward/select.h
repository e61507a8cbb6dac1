/* Which backward instance serves a call best. */
#pragma once

#include "selector.h"

extern const selector ATTENTION_BACKWARD;
