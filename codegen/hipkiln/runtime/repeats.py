"""The fast path, for a call that differs from an earlier one only in its tensors' addresses.

Calls are grouped in two steps:

- A call's *form* is its op, and the names and types of its arguments.
- Its *pattern* is its form, the values of its plain arguments, and the layouts of its tensors.

All that Python checks and works out depends only on the pattern, so it is kept in a `_Repeat`. The
dispatcher still plans for any new addresses, since it judges alignment and overlap. A call that it
refuses, or plans otherwise than before, takes the slow path of `call.prepare`.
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
from hipkiln.runtime.call import Repeatable, prepare, reads_device_indices
from hipkiln.runtime.drivers.gpu import Rewrite
from hipkiln.runtime.target import Target

_MOST_PATTERNS = 512

_SEQUENCES = frozenset({tuple, list})
_PLAIN = frozenset({bool, int, float, str, type(None)}) | _SEQUENCES
# Plain values are compared as marshalled bytes, since `==` takes 0.0 for -0.0, and 1 for True.
# Later versions of that format also depend on counts of references.
_MARSHAL_VERSION = 2


class Repeats:
    """Runs the calls of one library. It keeps no tensor alive, and threads may share it."""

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
            plan, repeatable = prepare(self._target, op, operands, keywords)
            if repeatable and (form := _Form(op, repeatable, keywords, values)).can_repeat:
                self._make_room()
                self._forms[names_and_types] = form
            return plan.run()

        tensors, plain = [*compress(values, form.is_tensor)], [*compress(values, form.is_plain)]
        pattern: Hashable = None  # It is needed only if the latest repeat does not fit.
        try:
            plain_key = marshal.dumps(plain, _MARSHAL_VERSION)
            addresses = [*map(form.address, tensors)]
            repeat = form.latest.get(plain_key)
            if not (repeat and repeat.recognises(*tensors)):
                pattern = (form, plain_key, *map(form.framework.layout, tensors))
        except (ValueError, RuntimeError):  # The slow path says what is wrong with the argument.
            return prepare(self._target, op, operands, keywords)[0].run()
        if pattern and (repeat := self._known.get(pattern)):
            form.latest[plain_key] = repeat
        if repeat:
            if not repeat.is_ready:
                repeat.get_ready()
                self._known[repeat.pattern] = repeat
            if (result := repeat.run(tensors, addresses)) is not None:
                return result

        plan, repeatable = prepare(self._target, op, operands, keywords)
        result = plan.run()  # Before another thread can rewrite its launches.
        # marshal writes NumPy's scalars as bare bytes, so only sequences of ints make a safe key.
        if repeatable and all({*map(type, x)} <= {int} for x in plain if type(x) in _SEQUENCES):
            self._make_room()
            pattern = pattern or (repeat and repeat.pattern)
            repeat = _Repeat(self._target, op, repeatable, form.names, pattern)
            form.latest[plain_key] = repeat
            # Shapes that change with every call should not fill memory with what is never used.
            self._known[pattern] = repeat if pattern in self._known else None
        return result

    def _make_room(self) -> None:
        if max(len(self._known), len(self._forms)) >= _MOST_PATTERNS:
            self._known.clear()
            self._forms.clear()


class _Form:
    """What calls share if their arguments have the same names and types."""

    def __init__(
        self, op: Op, repeatable: Repeatable, keywords: Mapping[str, Any], values: Sequence[Any]
    ) -> None:
        self.framework, self.address = repeatable.framework, repeatable.framework.address
        self.is_tensor = [*map(repeatable.framework.owns, values)]
        self.is_plain = [type(value) in _PLAIN for value in values]
        names = (*(each.name for each in op.signature.operands), *keywords)
        self.names = [*compress(names, self.is_tensor)]
        # A tensor that is not among these was read as a number, and must be read at every call.
        in_place = repeatable.tensors.keys() >= set(self.names)
        self.can_repeat = in_place and len(self.names) + sum(self.is_plain) == len(values)
        # The last repeat used with each set of plain values. It is tried first, since recognising
        # the same layouts again is far quicker than reading them.
        self.latest: dict[bytes, _Repeat] = {}


class _Repeat:
    """Runs one pattern. It takes over the buffers and launches of a call on the slow path."""

    def __init__(
        self, target: Target, op: Op, repeatable: Repeatable, given: list[str], pattern: Hashable
    ) -> None:
        """`run` will be passed the tensors that `given` names, and allocates the others."""
        assert target.gpu
        fields, tensors, self._framework, self._replanner, self._steps = repeatable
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
        """None if the call must take the slow path. It adds the results to both lists."""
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
    """A function that picks what the call returns from a list of the tensors with these names."""
    places = {each.name: names.index(each.name) for each in signature.results if each.name in names}
    if signature.returns:
        return lambda tensors: signature.returned({n: tensors[i] for n, i in places.items()})
    return itemgetter(*places.values())
