"""`hipkiln pack`, and loading by name."""

import base64
import csv
import hashlib
import json
import sys
import tomllib
import venv
import zipfile
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hipkiln import LibraryError, load
from hipkiln.library.manifest import Manifest
from hipkiln.toolchain.wheel import DRIVER_REQUIREMENTS
from shipping.helpers import ROOT, hipkiln, run, shipped_copy

pytestmark = pytest.mark.xdist_group("shipping")


def pack(folder, output, *options):
    return Path(hipkiln("pack", folder, "-o", output, *options).strip())


def install(site, *wheels):
    offline = ("--no-deps", "--no-index", "--disable-pip-version-check")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, *wheels)
    return site


@pytest.fixture(scope="module")
def site(farm, tmp_path_factory):
    root = tmp_path_factory.mktemp("wheels")
    wheels = pack(farm / "gfx942", root), pack(farm, root, "--name=Acme.Kernels", "--version=2.0")
    return install(root / "site", *wheels)


def test_an_installed_wheel_loads_by_name_and_computes(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    library = load("hipkiln-kernels", device="emulator:gfx942")
    assert library.folder == site / "hipkiln_kernels/library"
    q = np.ones((1, 20, 1, 64), ml_dtypes.bfloat16)
    assert (library.attention(q, q, q + q) == 2).all()


def test_a_folder_of_libraries_packs_as_one(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("HIPKILN_LIBRARY", "acme-kernels")
    for arch in ("gfx942", "gfx950"):
        assert load(device=f"emulator:{arch}").folder == site / "acme_kernels/library" / arch
    folder = run(sys.executable, "-c", "import acme_kernels as k; print(k.FOLDER)", cwd=site)
    assert Path(folder.strip(), "gfx950/hipkiln-config.cmake").exists()


def test_commands_take_a_wheels_name_or_a_folder_of_libraries(site, farm, monkeypatch):
    monkeypatch.syspath_prepend(site)

    def report(*arguments):
        return json.loads(hipkiln(*arguments, "--json"))

    assert [each["arch"] for each in report("inspect", "acme-kernels")] == ["gfx942", "gfx950"]
    verified = report("verify", "acme-kernels")["instances"]
    assert [each["device"] for each in verified] == ["emulator:gfx942", "emulator:gfx950"]
    assert report("diff", farm, "acme-kernels")["unchanged"] == 2
    [added] = report("diff", "hipkiln-kernels", farm)["instances"]
    assert added["status"] == "added" and added["name"].endswith("gfx950")
    problem = ("attention", "--head-dim=64", "--seqlen-q=20", "--library=acme-kernels")
    assert report("run", *problem)["passed"]
    assert report("explain", *problem, "--arch=gfx950")["launches"][0]["kernel"] == added["name"]
    assert "for gfx1151" in hipkiln("explain", *problem, "--arch=gfx1151", status=1)


def test_a_library_of_the_same_name_comes_first_but_no_other_folder(
    site, farm, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hipkiln-kernels").mkdir()
    shipped_copy(farm / "gfx942", tmp_path / "acme-kernels")
    assert load("hipkiln-kernels", "emulator:gfx942").folder.is_relative_to(site)
    assert load("acme-kernels", "emulator:gfx942").folder == tmp_path / "acme-kernels"
    for name in ("./hipkiln-kernels", "numpy"):
        with pytest.raises(LibraryError, match="cannot read"):
            load(name, "emulator:gfx942")


def test_a_wheel_is_reproducible_and_records_all_it_holds(farm, tmp_path):
    copy = shipped_copy(farm / "gfx942", tmp_path / "copy")
    (copy / "notes.txt").write_text("private")
    wheel = pack(copy, tmp_path / "a")
    assert wheel.read_bytes() == pack(farm / "gfx942", tmp_path / "b").read_bytes()
    with zipfile.ZipFile(wheel) as archive:
        *names, record = archive.namelist()
        *rows, _ = csv.reader(archive.read(record).decode().splitlines())
        for name, (path, digest, size) in zip(names, rows, strict=True):
            content = archive.read(name)
            expected = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()
            assert (path, f"{digest}=", int(size)) == (name, f"sha256={expected}", len(content))


@pytest.mark.parametrize(
    "option",
    [f"--name={name}" for name in ("../x", "a\nb", "HipKiln", "3d", "json", "class")]
    + ["--version=1-x", "--version=1\n"],
)
def test_a_bad_name_or_version_is_refused(option, farm, tmp_path):
    printed = hipkiln("pack", farm, "-o", tmp_path, option, status=2)
    assert repr(option.partition("=")[2]) in printed and not list(tmp_path.iterdir())


def test_no_arch_is_left_out_unseen(farm, tmp_path):
    def refusal(command, folder):
        options = ["-o", tmp_path / "dist"] if command == "pack" else []
        return hipkiln(command, folder, *options, status=2)

    shipped_copy(farm / "gfx942", tmp_path / "farm/gfx942")
    (tmp_path / "farm/gfx950/.hipkiln-build").mkdir(parents=True)
    for command in ("pack", "verify", "inspect"):
        assert "gfx950 has not finished" in refusal(command, tmp_path / "farm")
    assert load(tmp_path / "farm", "emulator:gfx942").folder.name == "gfx942"

    outer = shipped_copy(farm / "gfx942", tmp_path / "lib")
    shipped_copy(farm / "gfx950", outer / "gfx950")
    assert "also holds gfx950" in refusal("pack", outer)
    with pytest.raises(LibraryError, match="lib/gfx950 instead, which lies inside that"):
        load(outer, "emulator:gfx950")


def test_a_wheel_for_other_arches_does_not_advise_building_into_it(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    with pytest.raises(LibraryError, match="install a wheel that was built with `--arch gfx1100`"):
        load("acme-kernels", "emulator:gfx1100")


def test_what_would_not_load_is_not_packed(farm, tmp_path):
    def refusal(folder):
        printed = hipkiln("pack", folder, "-o", tmp_path / "dist", status=2)
        assert not list(tmp_path.glob("dist/*"))
        return printed

    assert "cannot read" in refusal(tmp_path)
    a, b = (shipped_copy(farm / "gfx942", tmp_path / name) for name in "ab")
    assert "several libraries for gfx942: a and b" in refusal(tmp_path)
    assert "several libraries for gfx942" in hipkiln("verify", tmp_path, status=2)
    manifest = Manifest.read(b)
    (b / "manifest.json").write_text(replace(manifest, host_platform="linux-s390x").to_json())
    assert "built on linux-s390x and on" in refusal(tmp_path)
    astray = replace(manifest.dispatcher, path=f"../a/{manifest.dispatcher.path}")
    (b / "manifest.json").write_text(replace(manifest, dispatcher=astray).to_json())
    assert "outside the library" in refusal(b)
    (a / manifest.instances[0].code_object.path).write_bytes(b"\x7fELF")
    assert "is not the file that was built" in refusal(a)


def test_a_wheel_needs_only_what_running_needs(site):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [wheel] = distributions(name="hipkiln-kernels", path=[str(site)])
    *always, for_emulator = wheel.requires
    assert always == ["ml-dtypes>=0.5", "numpy>=2.1", "hip-python>=10"]
    assert {*always, for_emulator.removesuffix('; extra == "emulator"')} <= {
        *project["dependencies"]
    }
    assert [DRIVER_REQUIREMENTS["nvidia"]] == project["optional-dependencies"]["cuda"]
    assert wheel.metadata["Requires-Python"] == project["requires-python"]


def test_a_wheels_own_hipkiln_has_all_that_the_frameworks_import(site):
    script = (
        "import hipkiln.flash_attn, hipkiln.transformers, hipkiln.torch as t; print(t.__file__)"
    )
    printed = run(sys.executable, "-c", script, PYTHONPATH=site / "acme_kernels/_runtime")
    assert Path(printed.strip()).is_relative_to(site)


def test_a_wheel_runs_where_there_is_no_hipkiln_and_no_compiler(farm, tmp_path):
    """The emulator and the simulator stand in for a GPU, from the cache that this process warms."""
    q = np.ones((1, 20, 1, 64), ml_dtypes.bfloat16)
    for device in ("emulator", "simulator"):
        load(farm, f"{device}:gfx942").attention(q, q, q)
    venv.create(tmp_path / "venv")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    install(site, pack(farm, tmp_path))
    for module in (np, ml_dtypes):
        folder = Path(module.__file__).parent
        for each in folder.parent.glob(f"{folder.name}*"):
            (site / each.name).symlink_to(each)
    script = """
import hipkiln, ml_dtypes, numpy
print(hipkiln.__file__)
q = numpy.ones((1, 20, 1, 64), ml_dtypes.bfloat16)
for device in ("emulator:gfx942", "simulator:gfx942"):
    print((hipkiln.load("hipkiln-kernels", device).attention(q, q, q + q) == 2).all())
try:
    hipkiln.load()
except hipkiln.InputError as error:
    print(error)
"""
    python, bare = tmp_path / "venv/bin/python", {"PATH": "", "PYTHONPATH": ""}
    file, *right, refusal = run(
        python, "-c", script, **bare, HIPKILN_LOG=tmp_path / "log"
    ).splitlines()
    assert Path(file).is_relative_to(site / "hipkiln_kernels") and right == ["True", "True"]
    assert 'call hipkiln.load("hipkiln_kernels")' in refusal and (tmp_path / "log").read_text()

    (site / "_editable_hipkiln.pth").write_text(str(ROOT / "codegen"))
    assert str(ROOT) in run(python, "-c", "import hipkiln; print(hipkiln.__file__)", **bare)


def test_a_wheel_without_sources_or_listings_says_what_cannot_be_checked(farm, tmp_path):
    def unpacked(*options):
        with zipfile.ZipFile(pack(farm / "gfx942", tmp_path, *options)) as archive:
            archive.extractall(tmp_path / "".join(options))
        return tmp_path / "".join(options) / "hipkiln_kernels/library"

    bare = unpacked("--no-sources", "--no-listings")
    assert not [*bare.rglob("*.s"), *bare.rglob("*.hip"), *bare.rglob("softmax.h")]
    assert pack(bare, tmp_path / "again").read_bytes() == next(tmp_path.glob("*.whl")).read_bytes()
    problem = ("attention", "--head-dim=64", "--seqlen-q=20", "--library", bare)
    assert "chosen: " in hipkiln("explain", *problem)
    for kind, part in [("emulator", "sources"), ("simulator", "listings")]:
        reason = f"the {kind} needs the library's {part}, which `hipkiln pack --no-{part}` left out"
        assert reason in hipkiln("run", *problem, f"--device={kind}:gfx942", status=2)
        assert reason in hipkiln("verify", bare, status=2)

    assert hipkiln("inspect", bare).count("NOT checked: ") == 2
    [whole], [slim] = (
        json.loads(hipkiln("inspect", each, "--no-banks", "--json"))
        for each in (farm / "gfx942", bare)
    )
    assert {key for key in whole if whole[key] != slim[key]} - {"other_loops"} == {
        "listing",
        "loop",
        "modelled",
        "busy_alone",
        "busy_by_call",
        "unchecked",
    }

    printed = hipkiln("verify", unpacked("--no-listings"))
    assert "(emulated): 1 of 1 instances passed" in printed
    assert "NOT checked on simulator:gfx942: the simulator needs" in printed
    problem = (*problem[:-1], unpacked("--no-sources"), "--device=simulator:gfx942", "--json")
    assert json.loads(hipkiln("run", *problem))["passed"]


def test_listings_are_kept_if_only_they_show_a_fault(farm, tmp_path):
    copy = shipped_copy(farm / "gfx942", tmp_path / "copy")
    manifest = Manifest.read(copy)
    [instance] = manifest.instances
    faulty = instance.listing.read(copy).replace(b"s_waitcnt", b"; s_waitcnt")
    (copy / instance.listing.path).write_bytes(faulty)
    listing = replace(instance.listing, sha256=hashlib.sha256(faulty).hexdigest())
    ungated = replace(manifest, instances=[replace(instance, listing=listing, mends=None)])
    (copy / "manifest.json").write_text(ungated.to_json())
    assert "has faults" in hipkiln("pack", copy, "-o", tmp_path, "--no-listings", status=2)
