"""Loading, plans, damaged libraries, threads and leaks."""

import gc
import os
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hipkiln
from hipkiln import InputError, LibraryError, toolchain
from hipkiln.library.manifest import Manifest
from hipkiln.matrix import make_instance
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.drivers import gpus
from runtime.helpers import assert_right, edit_manifest, keep_arch, python, qkv

EMULATOR = "emulator:gfx942"


def test_import_and_help_load_no_array_library():
    script = """
import sys, hipkiln.cli
hipkiln.cli.main(["--help"], standalone_mode=False)
assert not {"numpy", "torch"} & set(sys.modules)
assert all(getattr(hipkiln, name) for name in hipkiln.__all__) and "torch" not in sys.modules
"""
    assert "Commands" in python("-c", script)


def test_a_path_that_the_loader_would_expand_is_refused_by_name(tmp_path):
    with pytest.raises(LibraryError, match=r"loader expands \$ORIGIN"):
        Dispatcher(tmp_path / "$ORIGIN/libhipkiln.so", "")


def test_looking_for_gpus_needs_no_bindings():
    script = """
import sys
sys.modules["rocm"] = sys.modules["cuda"] = None
from hipkiln.runtime.drivers import gpus
print(gpus())
"""
    assert python("-c", script) == "[]\n"


def test_without_a_gpu_load_names_the_emulator(built):
    script = """
import sys, hipkiln
try:
    hipkiln.load(sys.argv[1])
except hipkiln.InputError as error:
    print(error)
"""
    printed = python("-c", script, built, HIP_VISIBLE_DEVICES="-1", CUDA_VISIBLE_DEVICES="-1")
    assert "found no GPU" in printed and 'device="emulator:gfx942"' in printed


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("cpu", "unknown device 'cpu'"),
        ("", "unknown device ''"),
        (0, "unknown device '0'"),
        ("hip:-1", "unknown device"),
        ("hip:99", "there is no device hip:99" if gpus() else "found no GPU"),
        ("emulator:gfx924", "did you mean gfx942"),
        ("emulator:gfx1030", "gfx1030: it has no matrix instructions"),
        ("emulator:sm_90", "sm_90"),
    ],
)
def test_unknown_devices(built, device, message):
    with pytest.raises(InputError, match=message):
        hipkiln.load(built, device=device)


def test_the_emulator_defaults_to_the_librarys_arch(copied):
    assert hipkiln.load(keep_arch(copied, "gfx950"), device="emulator").device.arch == "gfx950"


def test_the_wrong_device_names_both_arches_and_the_command(copied):
    with pytest.raises(LibraryError, match=r"built for gfx942, but .* is gfx950") as caught:
        hipkiln.load(keep_arch(copied, "gfx942"), device="emulator:gfx950:xnack-")
    command = shlex.split(str(caught.value).split("`")[1])
    assert command == ["hipkiln", "build", "--arch", "gfx950", "-o", str(copied)]


def test_a_folder_of_libraries_gives_the_devices(copied, tmp_path):
    shelf = tmp_path / "shelf"
    for name, arch in (("a", "gfx942"), ("b", "gfx950")):
        keep_arch(shutil.copytree(copied, shelf / name), arch)
    assert hipkiln.load(shelf, device="emulator:gfx950").folder == shelf / "b"
    with pytest.raises(LibraryError, match=r"built for gfx942, gfx950, but .*shelf/gfx1151"):
        hipkiln.load(shelf, device="emulator:gfx1151")
    shutil.copytree(copied, shelf / "c")
    with pytest.raises(LibraryError, match="several libraries for gfx950: b, c"):
        hipkiln.load(shelf, device="emulator:gfx950")


def test_a_moved_library_loads_and_outlives_a_change_of_directory(copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copied.rename("moved")
    library = hipkiln.load("moved", device=EMULATOR)
    monkeypatch.chdir("/")
    assert_right(library.attention(*qkv()), *qkv())


def test_a_plan_shows_its_launches_and_runs_on_fresh_contents(lib):
    q, k, v = qkv()
    plan = lib.plan_attention(q, k, v)
    (launch,) = plan.launches
    assert launch.kernel.encode() in launch.code_object.read_bytes()
    assert q.ctypes.data.to_bytes(8, "little") in launch.kernarg
    assert (len(launch.grid), len(launch.block)) == (3, 3)
    assert (plan.workspace_bytes, plan.lse) == (0, None)
    for seed in (1, 2):
        q[...] = qkv(seed)[0]
        assert plan.run() is plan.out
        assert_right(plan.out, q, k, v)


@pytest.mark.parametrize("part", ["code object", "dispatcher", "header"])
@pytest.mark.parametrize("damage", ["truncated", "swapped", "missing"])
def test_damage_is_refused_with_the_file_and_the_remedy(copied, lib, part, damage):
    manifest = Manifest.read(copied)
    used = lib.plan_attention(*qkv()).launches[0].code_object.relative_to(lib.folder)
    other = next(i.code_object.path for i in manifest.instances if i.arch == "gfx950")
    header = manifest.sources["dispatch/hipkiln.h"].path
    file = copied / {"code object": used, "header": header}.get(part, manifest.dispatcher.path)
    content = file.read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(content[:500] if damage == "truncated" else (copied / other).read_bytes())
    with pytest.raises(LibraryError, match="hipkiln build") as caught:
        hipkiln.load(copied, device=EMULATOR).attention(*qkv())
    assert str(file) in str(caught.value)


def test_a_code_object_is_not_read_until_it_is_planned(copied):
    for instance in Manifest.read(copied).instances:
        if instance.axes["dtype"] == "bf16":
            (copied / instance.code_object.path).unlink()
    assert_right(hipkiln.load(copied, device=EMULATOR).attention(*qkv()), *qkv())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=99), "manifest.json has format 99"),
        (lambda m: m.update(format_version=0), "manifest.json is damaged"),
        (lambda m: m.update(host_platform="linux-riscv64"), "built on linux-riscv64"),
        (lambda m: m.pop("dispatcher"), "manifest.json is damaged"),
        (lambda m: m["sources"].clear(), "manifest.json is damaged"),
        (lambda m: m["instances"].pop(0), "manifest.json is damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(copied, edit, message):
    edit_manifest(
        copied, lambda m: m["instances"].sort(key=lambda i: (i["arch"], "bf16" in i["name"]))
    )
    edit_manifest(copied, edit)
    with pytest.raises(LibraryError, match=f"{message}.*hipkiln build"):
        hipkiln.load(copied, device=EMULATOR).attention(*qkv())


def test_a_truncated_manifest_is_refused(copied):
    file = copied / "manifest.json"
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(LibraryError, match=r"manifest\.json is damaged.*hipkiln build"):
        hipkiln.load(copied, device=EMULATOR)


def test_a_loaded_library_outlasts_one_rebuild_and_then_keeps_what_it_has_used(tmp_path):
    def rebuild(dtype):
        toolchain.build([make_instance("attention", "gfx942", dtype=dtype, head_dim=64)], tmp_path)

    rebuild("fp16")
    busy, idle = (hipkiln.load(tmp_path, EMULATOR) for _ in range(2))
    rebuild("bf16")
    assert_right(busy.attention(*qkv()), *qkv())
    rebuild("bf16")
    assert_right(busy.attention(*qkv(1)), *qkv(1))
    with pytest.raises(LibraryError, match=r"attn_fp16.*\.co.*load it again"):
        idle.attention(*qkv())
    with pytest.raises(hipkiln.UnsupportedError, match="has dtype bf16"):
        hipkiln.load(tmp_path, EMULATOR).attention(*qkv())


def test_what_is_no_library_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "absent", tmp_path / "file"):
        with pytest.raises(LibraryError, match=r"manifest\.json.*hipkiln build"):
            hipkiln.load(path, device=EMULATOR)


def test_eight_threads_share_a_library_from_its_first_call(built):
    library = hipkiln.load(built, device=EMULATOR)

    def work(seed):
        tensors = qkv(seed, queries=seed + 1)
        first = library.plan_attention(*tensors)
        for _ in range(100):
            assert library.plan_attention(*tensors, out=first.out).launches == first.launches
        assert_right(first.run(), *tensors)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_plans_leak_nothing(lib):
    """LEAK_PLANS=1000000 makes it a long run. Every other plan is refused."""
    q, k, v = qkv(keys=1000)
    name = lib.plan_attention(q, k, v).launches[0].kernel

    def blocks_and_pages_after(plans):
        for i in range(plans // 2):
            n = i % 1000
            lib.plan_attention(q, k[:, : n + 1], v[:, : n + 1], scale=1 / (i + 1), instance=name)
            with pytest.raises(InputError):
                lib.plan_attention(q, k, v[:, :n])
        gc.collect()
        return sys.getallocatedblocks(), int(Path("/proc/self/statm").read_text().split()[1])

    plans = int(os.environ.get("LEAK_PLANS", 2000))
    blocks, pages = blocks_and_pages_after(plans // 5)
    later_blocks, later_pages = blocks_and_pages_after(plans)
    assert later_blocks - blocks < 100
    if plans >= 10**6:  # Resident memory moves in steps until some 200,000 plans have passed.
        assert later_pages - pages < 512
