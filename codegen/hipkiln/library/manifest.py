"""`manifest.json`: what a library folder holds. The build writes it; everything else reads it."""

import hashlib
import json
import sysconfig
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from hipkiln.errors import LibraryError

FORMAT_VERSION = 2  # Version 1 lacks `mends`, `overlay` and `left_out`, which have defaults.
FILE_NAME = "manifest.json"
PRIVATE_FOLDER = ".hipkiln-build"  # Beside it, from the start of the first build.

Part = Literal["sources", "listings"]  # What a GPU does not need.


def host_platform() -> str:
    return sysconfig.get_platform()


@dataclass(frozen=True)
class StoredFile:
    path: str  # Relative to the library.
    sha256: str

    def read(self, library: Path) -> bytes:
        """The file's bytes, provided that they are the ones the build wrote."""
        file = library / self.path
        remedy = "rebuild the library with `hipkiln build` or, if that was done, load it again"
        try:
            content = file.read_bytes()
        except OSError as error:
            raise LibraryError(f"cannot read {file}: {error.strerror}; {remedy}") from None
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise LibraryError(f"{file} is not the file that was built; {remedy}")
        return content


@dataclass(frozen=True)
class BuiltInstance:
    """Registers, LDS and spills are the compiler's figures, the largest among its kernels."""

    name: str
    op: str
    arch: str
    axes: dict[str, Any]
    kernels: list[str]
    source: str  # A key of `Manifest.sources`.
    code_object: StoredFile
    listing: StoredFile
    compiler: str
    vector_registers: int
    scalar_registers: int
    lds_bytes: int
    spills: int  # Vector registers spilled to memory.
    scratch_bytes: int
    mends: dict[str, int] | None = None  # The gate's, by rule. None if it never passed the gate.


@dataclass(frozen=True)
class Manifest:
    hipkiln_version: str
    host_platform: str
    dispatcher: StoredFile
    source_root: str  # The folder that holds `sources`, each at its key.
    sources: dict[str, StoredFile]  # By the paths that `hipkiln generate` gives them.
    instances: list[BuiltInstance]
    c_package: list[StoredFile] = field(default_factory=list)  # What C programs build against.
    overlay: list[str] = field(default_factory=list)  # The paths that `--templates` laid over ours.
    left_out: list[Part] = field(default_factory=list)  # By `hipkiln pack`. Their hashes remain.

    @property
    def arches(self) -> list[str]:
        return list(dict.fromkeys(instance.arch for instance in self.instances))

    def lacks(self, part: Part, purpose: str) -> str:
        """What to tell the user if the part was left out, or else nothing."""
        message = f"{purpose} needs the library's {part}, which `hipkiln pack --no-{part}` left out"
        return message if part in self.left_out else ""

    def require(self, part: Part, purpose: str) -> None:
        if message := self.lacks(part, purpose):
            raise LibraryError(f"{message}; use the folder that was packed")

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n"

    @staticmethod
    def read(library: Path) -> "Manifest":
        file = library / FILE_NAME
        try:
            fields = json.loads(file.read_bytes())
            version = fields.pop("format_version")
            if type(version) is not int or version < 1:
                raise ValueError(f"its format is {version!r}")
            if version > FORMAT_VERSION:
                raise LibraryError(
                    f"{file} has format {version}, and this hipkiln reads up to {FORMAT_VERSION}; "
                    "upgrade hipkiln, or rebuild the library with `hipkiln build`"
                )
            fields["dispatcher"] = StoredFile(**fields["dispatcher"])
            fields["sources"] = {key: StoredFile(**f) for key, f in fields["sources"].items()}
            fields["instances"] = [_built_instance(**entry) for entry in fields["instances"]]
            fields["c_package"] = [StoredFile(**file) for file in fields.get("c_package", [])]
            return Manifest(**fields)
        except LibraryError:
            raise
        except OSError as error:
            remedy = "`hipkiln build -o DIR` makes a library"
            if inner := next(library.glob(f"[!.]*/{FILE_NAME}"), None):
                remedy = f"name one of the libraries in the folder, such as {inner.parent}"
            raise LibraryError(f"cannot read {file}: {error.strerror}; {remedy}") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LibraryError(
                f"{file} is damaged ({error}); rebuild the library with `hipkiln build`"
            ) from None


def _built_instance(
    code_object: dict[str, str], listing: dict[str, str], **fields: Any
) -> BuiltInstance:
    return BuiltInstance(
        code_object=StoredFile(**code_object), listing=StoredFile(**listing), **fields
    )
