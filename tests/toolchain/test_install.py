"""hipkiln installed outside the checkout. Its dependencies are those of the running environment."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import needs

ROOT = Path(__file__).parents[2]
PYTHON = sys.executable


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_of_checkout(folder):
    for name in ("codegen", "templates", "tuning"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "instances.yaml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(checkout):
    """Built from the source distribution, as a release is."""
    run(PYTHON, "-m", "build", "--no-isolation", checkout)
    [file] = checkout.glob("dist/*.whl")
    return file


def git_url(checkout):
    needs(shutil.which("git"), "needs git")
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *arguments, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_readme_works_from_an_install(package, tmp_path):
    checkout, site, project = (
        copy_of_checkout(tmp_path / "checkout"),
        tmp_path / "site",
        tmp_path / "project",
    )
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    run(PYTHON, "-m", "pip", "install", *offline, "--target", site, package(checkout))
    shutil.rmtree(checkout)
    project.mkdir()
    there = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(site)}}
    imported = run(PYTHON, "-c", "import hipkiln; print(hipkiln.__file__)", **there)
    assert Path(imported.strip()).is_relative_to(site)

    run(site / "bin/hipkiln", "init", **there)
    run(site / "bin/hipkiln", "build", "-o", "built", **there)
    shutil.rmtree(project / "built/.hipkiln-build")
    (project / "built").rename(project / "lib")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert example, "README.md has no Python example"
    run(PYTHON, "-c", example[1], **there)
