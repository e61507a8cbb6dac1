from hipkiln.arches import find_arch
from hipkiln.toolchain import metadata


def kernels_of(library, instance):
    """The metadata of a built instance's kernels, by symbol."""
    code_object, listing = instance.code_object.read(library), instance.listing.read(library)
    return metadata.read(find_arch(instance.arch), code_object, listing)
