"""The short way for a call that differs from an earlier one in its addresses alone.

What Python checks and works out depends only on a call's pattern, which is all of it but the
addresses, and is kept. The dispatcher still plans for any new addresses, since it judges alignment
and overlap. Whatever it refuses, or plans otherwise than before, goes the long way.
"""

import marshal
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import compress
from operator import itemgetter
from typing import Any

from hipkiln.ops.base import Op
from hipkiln.ops.signature import Signature
from hipkiln.runtime.call import Request, prepare, reads_device_indices
from hipkiln.runtime.drivers.gpu import Rewrite
from hipkiln.runtime.target import Target

MOST_PATTERNS = 512

_SEQUENCES = frozenset({tuple, list})
_PLAIN = frozenset({bool, int, float, str, type(None)}) | _SEQUENCES
# Plain values have the same bytes only if they mean the same, which 0.0 and -0.0, or 1 and True,
# do not. Later versions of the format also depend on counts of references.
_MARSHAL_VERSION = 2


class Repeats:
    """Holds no tensor. Threads may share it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._forms: dict[Hashable, _Form] = {}
        self._known: dict[Hashable, _Repeat | None] = {}  # By pattern. None: seen once.

    def run(self, op: Op, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        values = (*operands, *keywords.values())
        names_and_types = (op, *keywords, *map(type, values))
        if not (form := self._forms.get(names_and_types)):
            if (spread := op.signature.spread(keywords)) is not keywords:
                return self.run(op, operands, spread)
            plan, request = prepare(self._target, op, operands, keywords)
            if request and (form := _Form(op, request, keywords, values)).can_repeat:
                self._make_room()
                self._forms[names_and_types] = form
            return plan.run()

        tensors, plain = [*compress(values, form.is_tensor)], [*compress(values, form.is_plain)]
        pattern: Hashable = None  # It is worked out only if the latest is for other tensors.
        try:
            exact, addresses = marshal.dumps(plain, _MARSHAL_VERSION), [*map(form.address, tensors)]
            repeat = form.latest.get(exact)
            if not (repeat and repeat.recognises(*tensors)):
                pattern = (form, exact, *map(form.framework.layout, tensors))
        except (ValueError, RuntimeError):  # The long way says what is wrong with the argument.
            return prepare(self._target, op, operands, keywords)[0].run()
        if pattern and (repeat := self._known.get(pattern)):
            form.latest[exact] = repeat
        if repeat:
            if not repeat.is_ready:
                repeat.get_ready()
                self._known[repeat.pattern] = repeat
            if (result := repeat.run(tensors, addresses)) is not None:
                return result

        plan, request = prepare(self._target, op, operands, keywords)
        result = plan.run()  # Before another thread can rewrite its launches.
        if request and all({*map(type, x)} <= {int} for x in plain if type(x) in _SEQUENCES):
            self._make_room()
            pattern = pattern or (repeat and repeat.pattern)
            form.latest[exact] = repeat = _Repeat(self._target, op, request, form.names, pattern)
            # Shapes that change with every call should not fill memory with what is never used.
            self._known[pattern] = repeat if pattern in self._known else None
        return result

    def _make_room(self) -> None:
        if max(len(self._known), len(self._forms)) >= MOST_PATTERNS:
            self._known.clear()
            self._forms.clear()


class _Form:
    """What calls share if their arguments have the same names and types."""

    def __init__(
        self, op: Op, request: Request, keywords: Mapping[str, Any], values: Sequence[Any]
    ) -> None:
        self.framework, self.address = request.framework, request.framework.address
        self.is_tensor = [*map(request.framework.owns, values)]
        self.is_plain = [type(value) in _PLAIN for value in values]
        names = (*(each.name for each in op.signature.operands), *keywords)
        self.names = [*compress(names, self.is_tensor)]
        # A tensor that the request lacks was read as a number.
        in_place = request.tensors.keys() >= set(self.names)
        self.can_repeat = in_place and len(self.names) + sum(self.is_plain) == len(values)
        # By the plain values. To recognise tensors takes far less time than to describe them.
        self.latest: dict[bytes, _Repeat] = {}


class _Repeat:
    """It takes over the buffers and launches of a call that went the long way."""

    def __init__(
        self, target: Target, op: Op, request: Request, given: list[str], pattern: Hashable
    ) -> None:
        """`run` will be passed the tensors that `given` names, and allocates the others."""
        assert target.gpu
        fields, tensors, self._framework, self._replanner, self._steps = request
        self._gpu, self._signature = target.gpu, op.signature
        self._names, self._makers = [*given], []
        for name, tensor in tensors.items():
            if name not in given:
                self._names.append(name)
                self._makers.append(self._framework.maker(tensors[given[0]], tensor))
        self._has_indices = not op.signature.indices.isdisjoint(fields)
        self._addresses = [tensors[name].address for name in self._names]
        self._in_use = threading.Lock()
        self.recognises = self._framework.recogniser([tensors[name].value for name in given])
        self.pattern, self.is_ready = pattern, False

    def get_ready(self) -> None:
        """This is left to a pattern's second call, which many never get."""
        self._address = self._framework.address
        self._stream = self._framework.current_stream(self._gpu.device.index)
        self._pick_results = _picker(self._signature, *self._names)
        sources = zip(self._steps, self._replanner.follow(self._names), strict=True)
        self._rewrites = [x for step, of in sources for x in self._gpu.rewrites(step, *of)]
        self.is_ready = True

    def run(self, tensors: list[Any], addresses: list[int]) -> Any:
        """None if the call must go the long way. It adds the results to both lists."""
        if (self._has_indices and reads_device_indices()) or not self._in_use.acquire(False):
            return None
        try:
            for make in self._makers:
                tensors.append(tensor := make(tensors[0]))
                addresses.append(self._address(tensor))
            rewrites: Sequence[Rewrite] = ()
            if addresses != self._addresses:
                if not self._replanner.plans_alike_at(addresses):
                    return None
                self._addresses, rewrites = [], self._rewrites  # In case this is interrupted.
            self._gpu.launch(self._steps, self._stream(), rewrites)
            self._addresses = addresses
        finally:
            self._in_use.release()
        return self._pick_results(tensors)


@cache
def _picker(signature: Signature, *names: str) -> Callable[[list[Any]], Any]:
    """From a list of the tensors with these names, it takes what the call returns."""
    places = {each.name: names.index(each.name) for each in signature.results if each.name in names}
    if signature.returns:
        return lambda tensors: signature.returned({n: tensors[i] for n, i in places.items()})
    return itemgetter(*places.values())
