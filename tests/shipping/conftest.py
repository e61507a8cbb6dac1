import pytest

from shipping.helpers import ONE_INSTANCE, hipkiln


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    """A folder of libraries, built an arch at a time."""
    folder = tmp_path_factory.mktemp("farm")
    for arch in ("gfx942", "gfx950"):
        hipkiln("build", *ONE_INSTANCE, "--arch", arch, "--toolchain=bundled", "-o", folder / arch)
    return folder
