"""`hipkiln pack`, and loading by name."""

import base64
import csv
import hashlib
import json
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hipkiln import LibraryError, load
from hipkiln.manifest import Manifest
from shipping.helpers import hipkiln, run, shipped_copy

pytestmark = pytest.mark.xdist_group("shipping")


def pack(folder, output, *options):
    return Path(hipkiln("pack", folder, "-o", output, *options).strip())


@pytest.fixture(scope="module")
def site(farm, tmp_path_factory):
    root = tmp_path_factory.mktemp("wheels")
    wheels = pack(farm / "gfx942", root), pack(farm, root, "--name=Acme.Kernels", "--version=2.0")
    offline = ("--no-deps", "--no-index", "--disable-pip-version-check")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", root / "site", *wheels)
    return root / "site"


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
    with pytest.raises(LibraryError, match="lib/gfx950, which that library hides"):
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
