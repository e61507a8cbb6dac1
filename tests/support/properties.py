"""Draws problems, and tries them. A failure prints the command to rerun."""

import random
import shlex

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from hipkiln.tools.trial import attempt
from support.devices import arch_of

# Compiling is what costs time, so each pair of types and dims is used for several problems.
PROBLEMS_PER_KIND = 8


def rarely(strategy):
    return st.sampled_from([False, False, False, True]).flatmap(
        lambda on: strategy if on else st.none()
    )


def check_kind(library, number, strategy, head_dims, with_fp8=True):
    arch = arch_of(library)
    choose = random.Random(f"{arch} {number}").choice
    dtypes = [("fp16", "fp16"), ("bf16", "bf16")]
    dtypes += [(choose(["fp16", "bf16"]), "fp8"), ("fp8", "fp8")] if arch.fp8 and with_fp8 else []

    @seed(f"{arch} {number}")
    @settings(
        max_examples=PROBLEMS_PER_KIND,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy(dtypes[-1 - number % len(dtypes)], choose(head_dims)))
    def check(problem):
        outcome = attempt(library, problem)
        command = shlex.join(["hipkiln", "run", *problem.flags, f"--device={library.device}"])
        assert outcome.passed, "\n".join(
            [*map(str, outcome.comparisons), *outcome.kernels, command]
        )

    check()
