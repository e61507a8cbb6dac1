"""A call that is ready to launch."""

from collections.abc import Callable
from typing import Any

from hipkiln.runtime.drivers.base import Launch
from hipkiln.runtime.structs import Planned
from hipkiln.runtime.target import Target
from hipkiln.runtime.tensors import Tensor


class Plan:
    """Holds its tensors and workspace, so its kernel arguments stay valid while it lives.

    Runs share the results and the workspace: they must not overlap in time.
    """

    def __init__(
        self,
        target: Target,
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
        self.out: Any = tensors["out"].value
        self.lse: Any = tensors["lse"].value if "lse" in tensors else None

    def run(self) -> Any:
        """Launches on what the tensors hold now, and returns what the call would."""
        self._launch(self._stream())
        return self.out if self.lse is None else (self.out, self.lse)

    @property
    def launches(self) -> list[Launch]:
        return [self._target.located(launch) for launch in self._planned.launches]

    @property
    def workspace_bytes(self) -> int:
        return self._planned.workspace_bytes

    def __repr__(self) -> str:
        kernels = ", ".join(launch.kernel for launch in self._planned.launches)
        return f"<Plan of {kernels or 'no launch'} on {self._target.device}>"
