"""A library on one device: its dispatcher, and the code objects loaded so far."""

import os
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hipkiln.errors import LibraryError, UnsupportedError, suggest
from hipkiln.library.locks import ThreadLock
from hipkiln.library.manifest import FILE_NAME, BuiltInstance, Manifest
from hipkiln.ops.attention.extras import variants_among
from hipkiln.ops.attention.variants import Definition, definition_of, is_definition
from hipkiln.ops.base import Op
from hipkiln.ops.signature import Fields
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.drivers.base import Driver, Launch
from hipkiln.runtime.drivers.gpu import GpuDriver
from hipkiln.runtime.first_release import tuned_counts
from hipkiln.runtime.plan_reader import Planned, PlannedLaunch
from hipkiln.runtime.tensors import HOST

if TYPE_CHECKING:
    from hipkiln.runtime.recorder import Recorder

_HEADER = "dispatch/hipkiln.h"


def header_text(folder: Path, manifest: Manifest) -> str:
    if _HEADER not in manifest.sources:
        raise _damaged(folder, f"it lacks {_HEADER}")
    return manifest.sources[_HEADER].read(folder).decode()


def open_dispatcher(folder: Path, manifest: Manifest) -> Dispatcher:
    """A library's dispatcher, provided that it and its header are the files that were built."""
    header = header_text(folder, manifest)
    manifest.dispatcher.read(folder)
    dispatcher = Dispatcher(folder / manifest.dispatcher.path, header)
    dispatcher.recounted = tuned_counts(folder, manifest)
    return dispatcher


class NotCompiled(LibraryError):
    """A plan names an instance that a target would have to compile, and may not."""


class Target:
    """A library that was built beforehand. `OnDemandTarget` adds the compiling."""

    may_compile = True  # Only that subclass reads it.

    def __init__(
        self, folder: Path, manifest: Manifest, driver: Driver, dispatcher: Dispatcher | None = None
    ) -> None:
        self.folder, self.manifest, self.driver = folder, manifest, driver
        self.device = driver.device
        self.gpu = driver if isinstance(driver, GpuDriver) else None
        self.memory = str(self.device) if self.gpu else HOST  # Tensors there are used in place.
        self.dispatcher = dispatcher or open_dispatcher(folder, manifest)
        self.recorder = _recorder()
        self._instances = {instance.name: instance for instance in manifest.instances}
        self._kernels: dict[str, dict[str, object]] = {}
        self._loading = ThreadLock()

    def provide(self, planned: Planned, stream: Callable[[], int]) -> None:
        """Gets the instances that a plan for this stream names. A built library has them all."""

    def find_variant(self, op: Op, fields: Fields) -> tuple[Dispatcher, Definition]:
        """The dispatcher that has the call's variant, and that variant under its name there."""
        text = fields["variant"]
        if not is_definition(text):
            if text not in self.variants:
                hint = suggest(text, self.variants) if self.variants else "it has none"
                raise UnsupportedError(f"this library has no variant {text!r}; {hint}")
            return self.dispatcher, self.variants[text]
        wanted = definition_of(text)
        names = [name for name, each in self.variants.items() if each.digest == wanted.digest]
        if not names:
            raise UnsupportedError(
                "this library was built without that variant; add it to the matrix, or have it "
                "compiled on demand by hipkiln.load() without a folder"
            )
        return self.dispatcher, self.variants[wanted.name if wanted.name in names else names[0]]

    @cached_property
    def variants(self) -> dict[str, Definition]:
        return variants_among(each.axes for each in self.manifest.instances)

    def kernel(self, launch: PlannedLaunch) -> object:
        """The driver's handle for a launch's kernel. Its code object is loaded on first use."""
        name = launch.instance
        try:
            return (self._kernels.get(name) or self._load(name))[launch.kernel]
        except KeyError:
            raise _damaged(self.folder, f"it lacks the kernel {launch.kernel}") from None

    def located(self, launch: PlannedLaunch) -> Launch:
        """The launch with its code object's path, and any tensor maps encoded in its argument."""
        kernarg = launch.kernarg
        if launch.tensor_maps:
            kernarg = self.driver.with_tensor_maps(kernarg, launch.tensor_maps)
        code_object = self.folder / self._instances[launch.instance].code_object.path
        return Launch(
            launch.kernel, code_object, launch.grid, launch.block, launch.lds_bytes, kernarg
        )

    def _load(self, name: str) -> dict[str, object]:
        with self._loading:
            if name not in self._kernels:
                instance = self._instances[name]
                self.driver.check_can_run(self.manifest)
                instance.code_object.read(self.folder)  # Refuses a damaged one, on any driver.
                if self.gpu and instance.mends is None:
                    _warn_of_faults(self.folder, instance)
                self._kernels[name] = self.driver.load(self.folder, self.manifest, instance)
            return self._kernels[name]


def _warn_of_faults(folder: Path, instance: BuiltInstance) -> None:
    """For a library from before the gate, whose machine code has been checked by nothing."""
    from hipkiln.machine_code import gate

    try:
        faults = [each for each in gate.faults_of(folder, instance) if each.rule != gate.UNKNOWN]
    except LibraryError:  # Listings can be left out of a library that only runs.
        return
    if faults:
        rules = ", ".join(sorted({fault.rule for fault in faults}))
        warnings.warn(
            f"{instance.name} can compute wrong results: its machine code has faults ({rules}). "
            f"`hipkiln inspect {folder}` lists them, and building it again mends them.",
            RuntimeWarning,
            stacklevel=1,
        )


def _recorder() -> "Recorder | None":
    if not (path := os.environ.get("HIPKILN_LOG")):
        return None
    from hipkiln.runtime.recorder import Recorder

    return Recorder(Path(path))


def _damaged(folder: Path, why: str) -> LibraryError:
    return LibraryError(
        f"{folder / FILE_NAME} is damaged ({why}); rebuild the library with `hipkiln build`"
    )
