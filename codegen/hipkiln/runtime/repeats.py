"""The short way for a call that differs from an earlier one in its addresses alone.

What Python checks and works out depends only on a call's signature, and is kept. The dispatcher
still plans for any new addresses, since it judges alignment and overlap. Whatever it refuses, or
plans otherwise than before, goes the long way.
"""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from hipkiln.runtime.call import Planner, Prepared, Request, reads_device_indices
from hipkiln.runtime.target import Target

MOST_SIGNATURES = 512

_CONSTANTS = frozenset({bool, int, str, type(None)})
_RESULTS = ("out", "lse")


class Repeats:
    """Holds no tensor. Threads may share it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._glances: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}
        self._known: dict[Hashable, _Repeat | None] = {}  # None: seen once.

    def run(
        self,
        long_way: Callable[[Planner, Sequence[Any], Mapping[str, Any]], Prepared],
        planner: Planner,
        operands: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        facts: list[Hashable] = [planner, *keywords]
        tensors, addresses = [], []
        fact: Any
        for value in (*operands, *keywords.values()):
            kind = type(value)
            if glance := self._glances.get(kind):
                address, fact = glance(value)
                tensors.append(value)
                addresses.append(address)
            elif kind in _CONSTANTS:
                fact = kind, value
            else:
                fact = _exactly(value)
            if fact is None:
                plan, request = long_way(planner, operands, keywords)
                if request:
                    self._learn_types(request)
                return plan.run()
            facts.append(fact)

        signature, given_count = tuple(facts), len(tensors)
        repeat = self._known.get(signature)
        if repeat and (result := repeat.run(tensors, addresses)) is not None:
            return result
        plan, request = long_way(planner, operands, keywords)
        if request:
            if len(self._known) >= MOST_SIGNATURES:
                self._known.clear()
            # Shapes that change with every call should not pay for what they will never use.
            seen = signature in self._known
            repeat = _Repeat(self._target, request, given_count) if seen else None
            self._known[signature] = repeat
        return plan.run()

    def _learn_types(self, request: Request) -> None:
        for tensor in request.tensors.values():
            if request.framework.owns(tensor.value):
                self._glances[type(tensor.value)] = request.framework.glance


def _exactly(value: Any) -> Hashable:
    """Equal only for values that mean the same, which 0.0 and -0.0, or 1 and True, do not."""
    if type(value) is float:
        return value.hex()
    if type(value) in (tuple, list) and all(type(each) is int for each in value):
        return tuple, *value
    return None


class _Repeat:
    def __init__(self, target: Target, request: Request, given_count: int) -> None:
        """The request lists the caller's tensors first, in the order of the arguments."""
        assert target.gpu
        device, framework, names = target.device, request.framework, list(request.tensors)
        tensors = list(request.tensors.values())
        self._makers = [framework.maker(tensors[0], each) for each in tensors[given_count:]]
        self._results = [names.index(name) for name in _RESULTS if name in names]
        self._has_indices = request.has_indices
        self._stream = framework.current_stream(device.index)
        self._addresses = [tensor.address for tensor in tensors]
        fields = request.fields | request.tensors
        self._replanner = target.dispatcher.replanner(request.op, device, fields, names)
        self._steps = [
            target.gpu.step(target.kernel(each), target.encoded(each), each.tensor_maps)
            for each in self._replanner.planned.launches
        ]
        self._rewrites = [each for step in self._steps for each in step.rewrites]
        self._launch = target.gpu.launch
        self._in_use = threading.Lock()

    def run(self, tensors: list[Any], addresses: list[int]) -> Any:
        """None if the call must go the long way. It adds the results to both lists."""
        if (self._has_indices and reads_device_indices()) or not self._in_use.acquire(False):
            return None
        try:
            for make in self._makers:
                address, tensor = make(tensors[0])
                tensors.append(tensor)
                addresses.append(address)
            if addresses != self._addresses and not self._move_to(addresses):
                return None
            self._launch(self._steps, self._stream())
        finally:
            self._in_use.release()
        results = self._results
        if len(results) == 1:
            return tensors[results[0]]
        return tensors[results[0]], tensors[results[1]]

    def _move_to(self, addresses: list[int]) -> bool:
        arguments = self._replanner.arguments_for(addresses)
        if arguments is None:
            return False
        self._addresses = []  # In case this is interrupted.
        for i, (place, convert) in enumerate(self._rewrites):
            place[:] = convert(arguments[i])
        self._addresses = addresses
        return True
