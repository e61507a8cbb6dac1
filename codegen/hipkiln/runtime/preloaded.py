"""For a server, which must get its kernels at start-up and never compile while it serves."""

from collections.abc import Mapping, Sequence
from typing import Any

from hipkiln.errors import InputError
from hipkiln.ops.base import Op
from hipkiln.runtime.binding import unbacked_fields
from hipkiln.runtime.library import Library, target_of
from hipkiln.runtime.plan_reader import Planned
from hipkiln.runtime.repeats import Repeats
from hipkiln.runtime.target import NotCompiled


class Preloaded:
    """Calls of one op that differ only in their sizes. The library compiles nothing afterwards.

    No sample of sizes is sure to meet every instance that the planner may prefer. A call that wants
    another gets the spare, an instance that serves them all.
    """

    def __init__(self, library: Library, op: Op, samples: Sequence[Mapping[str, Any]]) -> None:
        """The samples' tensors need no memory. The last sample's last instance is the spare.

        It raises whatever error a call would, so what cannot be served is refused now.
        """
        self._library, self._op, self._run = library, op, Repeats(target_of(library)).run
        self._operands = [each.name for each in op.signature.operands]
        plans = [self._plan(each) for each in samples]
        self._spare = plans[-1].launches[-1].instance
        plans += [self._plan({**each, "instance": self._spare}) for each in samples]
        self.workspace_bytes = max(plan.workspace_bytes for plan in plans)

        launches = [*{each.kernel: each for plan in plans for each in plan.launches}.values()]
        target = target_of(library)
        target.may_compile = True
        try:
            target.provide(Planned(launches, workspace_bytes=0), stream=lambda: 0)
        finally:
            target.may_compile = False
        for launch in launches:
            target.kernel(launch)

    def __call__(self, **given: Any) -> Any:
        operands = [*map(given.pop, self._operands)]
        try:
            return self._run(self._op, operands, given)
        except NotCompiled:
            return self._run(self._op, operands, given | {"instance": self._spare})

    def would_serve(self, sample: Mapping[str, Any]) -> bool:
        """Whether the spare, which is always loaded, serves this call."""
        try:
            self._plan({**sample, "instance": self._spare})
        except InputError:
            return False
        return True

    def _plan(self, sample: Mapping[str, Any]) -> Planned:
        target, fields = target_of(self._library), unbacked_fields(self._op, sample)
        on = target.device
        return target.dispatcher.plan(
            self._op.name, on.arch, on.compute_units, fields, product=on.product
        )
