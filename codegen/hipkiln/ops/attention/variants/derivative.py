"""The derivative of a step by `score`, as more steps."""

import math

from hipkiln.ops.attention.variants.program import Program, Step

_Slope = int | None  # None is zero, which even an infinite factor leaves zero.


def derivative(program: Program, result: int) -> int:
    rules, slopes = _Rules(program), dict[int, _Slope]()
    for number, step in program.needed_for(result).items():
        own = [slopes[each] for each in step.operands]
        if (step.op, step.value) == ("input", "score"):
            slopes[number] = rules.one
        elif step.type == "float" and any(each is not None for each in own):
            slopes[number] = rules.slope(number, step, own)
        else:
            slopes[number] = None
    return rules.finite(rules.known(slopes[result]))


class _Rules:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.zero, self.one = program.constant("float", 0), program.constant("float", 1)

    def slope(self, result: int, step: Step, slopes: list[_Slope]) -> _Slope:
        """Of `result = step.op(a, b)`, given da and db."""
        (a, b, *_), (da, db, *_) = (*step.operands, 0), (*slopes, None)
        match step.op:
            case "add":
                return self._sum(da, db)
            case "subtract":
                return self._sum(da, self._negated(db))
            case "negate":
                return self._negated(da)
            case "times":
                return self._sum(self._scaled(da, b), self._scaled(db, a))
            case "divide":
                top = self._sum(da, self._negated(self._scaled(db, result)))
                return self._step("divide", self.known(top), b)
            case "floor_divide":
                return None
            case "modulo":
                return self._sum(
                    da, self._negated(self._scaled(db, self._step("floor_divide", a, b)))
                )
            case "exp":
                return self._scaled(da, result)
            case "log":
                return self._step("divide", self.known(da), a)
            case "tanh":
                square = self._step("times", result, result)
                return self._scaled(da, self._step("subtract", self.one, square))
            case "abs":
                is_negative = self._program.add("<", "bool", a, self.zero)
                return self._step("select", is_negative, *map(self.known, (self._negated(da), da)))
        assert step.op == "select", step
        return self._step("select", a, *map(self.known, slopes[1:]))

    def finite(self, slope: int) -> int:
        """Where a sigmoid is flat, its `exp` has overflowed. Such a slope counts as zero."""
        if self._program.steps[slope].op == "constant":
            return slope
        infinity = self._program.constant("float", math.inf)
        is_finite = self._program.add("<", "bool", self._step("abs", slope), infinity)
        return self._step("select", is_finite, slope, self.zero)

    def known(self, slope: _Slope) -> int:
        """As a step, even if it is zero."""
        return self.zero if slope is None else slope

    def _step(self, op: str, *operands: int) -> int:
        return self._program.add(op, "float", *operands)

    def _sum(self, a: _Slope, b: _Slope) -> _Slope:
        return b if a is None else a if b is None else self._step("add", a, b)

    def _negated(self, slope: _Slope) -> _Slope:
        return None if slope is None else self._step("negate", slope)

    def _scaled(self, slope: _Slope, factor: int) -> _Slope:
        if slope is None:
            return None
        return factor if slope == self.one else self._step("times", slope, factor)
