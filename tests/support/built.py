import shutil
from functools import partial

from hipkiln import toolchain
from hipkiln.arches import find_arch
from hipkiln.toolchain import metadata

# For tests of kernels, many of which need the same ones. Tests of building do not use it.
build = partial(toolchain.build, launcher=["ccache"] if shutil.which("ccache") else [])


def kernels_of(library, instance):
    """The metadata of a built instance's kernels, by symbol."""
    code_object, listing = instance.code_object.read(library), instance.listing.read(library)
    return metadata.read(find_arch(instance.arch), code_object, listing)
