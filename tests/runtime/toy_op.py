"""A toy op whose results are `dq`, `dk`, `dv` and `dbias`, on a toy GPU that is host memory."""

import ctypes
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from hipkiln.ops.accuracy import compare, tolerance
from hipkiln.ops.base import Axis, Op, plain_instances
from hipkiln.ops.parts import Trial
from hipkiln.ops.problem import Problem, option
from hipkiln.ops.signature import Flag, In, Number, Out, Signature
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.drivers.base import Allocation, Device
from hipkiln.runtime.drivers.gpu import GpuDriver
from hipkiln.runtime.header import Header
from hipkiln.runtime.library import Library
from hipkiln.runtime.target import Target
from hipkiln.runtime.tensors.base import StreamedFramework, Tensor
from runtime.helpers import HEADER_TEXT, HERE, compile_c

HEADER = HEADER_TEXT.replace("_problem", "_unused") + (
    "typedef struct hipkiln_gradients_problem { uint32_t size; float gain;"
    + "".join(f" hipkiln_tensor {name};" for name in ("q", "k", "dq", "dk", "dv", "dbias"))
    + " hipkiln_workspace workspace; } hipkiln_gradients_problem;"
)
_STRUCT = Header(HEADER).structs["hipkiln_gradients_problem"].ctype


class Gradients(NamedTuple):
    dq: Any
    dk: Any
    dv: Any
    dbias: Any


def reference(q, k, gain=0.0):
    return Gradients(gain * q, gain * k, q - k, q * k)


@dataclass(frozen=True, kw_only=True)
class GradientsProblem(Problem):
    op = command = "gradients"
    length: int = option(5, "")
    gain: float | None = option(None, "", float)


def _judge(given, result, sampled=False, arch=None):
    exact = reference(*(given[name].astype(np.float64) for name in "qk"), given.get("gain", 0))
    pairs = zip(Gradients._fields, result, exact, strict=True)
    return [compare(n, r, e, tolerance(e, None, r.dtype)) for n, r, e in pairs if r is not None]


def _like_q(name, **more):
    return Out(name, lambda fields: (*fields["q"].shape,), "fp32", **more)


GRADIENTS = Op(
    "gradients",
    signature=Signature(
        In("q"),
        In("k"),
        Number("gain"),
        Flag("bias_grad", in_struct=False),
        _like_q("dq"),
        _like_q("dk", keyword=True),
        _like_q("dv", keyword=True),
        _like_q("dbias", when="bias_grad"),
        returns=Gradients,
    ),
    axes=(Axis("dtype", "", "fp32", ("fp32",)),),
    make=plain_instances("gradients"),
    problem=GradientsProblem,
    trial=lambda: Trial(
        lambda p, arrays: {n: arrays.normal((p.length,), "fp32") for n in "qk"}, _judge
    ),
    edge_cases=lambda name, axes: [GradientsProblem()],
)


class _Gpu(GpuDriver):
    _extra_end = 0

    def load(self, library, manifest, instance):
        return {"gradients": None}

    def _bound_launch(self, function, launch, head, extra):
        return None, None

    def launch(self, steps, stream, rewrites=()):
        for rewrite in rewrites:
            rewrite()
        problem = _STRUCT.from_buffer_copy(steps[0].kernarg)

        def array(name):
            tensor = getattr(problem, name)[0]
            memory = (ctypes.c_float * tensor.shape[0]).from_address(tensor.data[0] or 1)
            return np.frombuffer(memory, np.float32)

        for name, values in reference(array("q"), array("k"), problem.gain[0])._asdict().items():
            if len(result := array(name)):
                result[:] = values

    def allocate(self, size_bytes):
        memory = np.empty(size_bytes, np.uint8)
        return Allocation(memory.ctypes.data, memory)

    def upload(self, to, source, size_bytes, stream):
        ctypes.memmove(to, source, size_bytes)

    download = upload

    def wait(self, stream):
        pass

    def is_capturing(self, stream):
        return False


_Gpu.__abstractmethods__ = frozenset()  # Those of a real driver's API are never called.


class OnGpu(np.ndarray):
    pass


class OnGpuFramework(StreamedFramework):
    address = attrgetter("ctypes.data")

    def describe(self, name, value, stream):
        return Tensor(value.ctypes.data, "fp32", value.shape, (1,), "hip:0", value)

    def new(self, wanted, stream, allocate):
        return self.describe(wanted.name, OnGpu(wanted.shape, np.float32), stream)

    def current_stream(self, index):
        return int

    def owns(self, value):
        return type(value) is OnGpu

    def layout(self, value):
        return value.shape

    def maker(self, like, result):
        return lambda like: OnGpu(result.shape, np.float32)

    def share(self, tensor):
        pass


def compile_dispatcher(folder):
    (folder / "gradients.h").write_text(HEADER)
    source = HERE / "stand_in/gradients.c"
    return compile_c(folder / "gradients.so", source, "-shared", "-fPIC", f"-I{folder}")


def library_of(dispatcher):
    code_object = SimpleNamespace(path="", read=lambda folder: b"")
    instance = SimpleNamespace(name="gradients", code_object=code_object, mends=[], axes={})
    gpu = _Gpu(Device("hip", 0, "gfx942", "", 1))
    manifest = SimpleNamespace(instances=[instance])
    return Library(Target(Path(), manifest, gpu, Dispatcher(dispatcher, HEADER)))
