"""A call that is ready to launch."""

from collections.abc import Callable
from typing import Any

from hipkiln.ops.signature import Signature
from hipkiln.runtime.drivers.base import Launch
from hipkiln.runtime.plan_reader import Planned
from hipkiln.runtime.target import Target
from hipkiln.runtime.tensors import Tensor


class Plan:
    """A call that is ready to launch. Get one from a library's `plan_` methods.

    It keeps its tensors and workspace alive, so its kernel arguments stay valid. All its runs use
    the same results and workspace, so they must not overlap in time. Each result is an attribute.

    Attributes:
        out: The result, which every run overwrites.
        lse: The log-sum-exp, or None unless `return_lse` asked for it.
    """

    out: Any = None
    lse: Any = None

    def __init__(
        self,
        target: Target,
        signature: Signature,
        planned: Planned,
        tensors: dict[str, Tensor],
        launch: Callable[[int], None],
        stream: Callable[[], int],
    ) -> None:
        self._target = target
        self._planned = planned
        self._tensors = tensors
        self._launch = launch
        self._stream = stream
        self._results: dict[str, Any] = {}
        for result in signature.results:
            name, value = result.name, None
            if name in tensors:
                value = self._results[name] = tensors[name].value
            setattr(self, name, value)
        self._returned = signature.returned(self._results)

    def run(self) -> Any:
        """Launches on the tensors' current contents, and returns what the call would have."""
        self._launch(self._stream())
        return self._returned

    @property
    def launches(self) -> list[Launch]:
        """Each has `kernel`, `code_object`, `grid`, `block`, `lds_bytes` and `kernarg`."""
        return [self._target.located(launch) for launch in self._planned.launches]

    @property
    def workspace_bytes(self) -> int:
        """The size of the scratch memory that the launches need."""
        return self._planned.workspace_bytes

    def __repr__(self) -> str:
        kernels = ", ".join(launch.kernel for launch in self._planned.launches)
        return f"<Plan of {kernels or 'no launch'} on {self._target.device}>"


# These are for hipkiln's own tools. They are functions, since a Plan's attributes are public.


def results_of(plan: Plan) -> dict[str, Any]:
    """The results that exist, by name."""
    return plan._results


def zeroed_bytes_of(plan: Plan) -> int:
    return plan._planned.zeroed_bytes
