"""flash-attn 2's functions, with its argument names, order, defaults, results and gradients."""

import sys

from hipkiln.errors import InputError
from hipkiln.flash_attn import _aliases, _version_3, bert_padding, flash_attn_interface
from hipkiln.flash_attn.flash_attn_interface import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
)

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "install",
]

__version__ = "2.8.3"  # Of the flash-attn whose interface this is. Projects choose calls by it.


def install(version: int = 2, *, replace: bool = False) -> None:
    """Makes flash-attn's own module names import hipkiln, in this process.

    Call it before you import the project that uses them.

    Args:
        version: With 2, the name is `flash_attn`. With 3, it is FlashAttention-3's
            `flash_attn_interface`. For both, call it twice.
        replace: Whether to hide a real flash-attn that is installed.

    Raises:
        InputError: A real flash-attn is installed and `replace` is false, or it has been imported.
    """
    if version == 2:
        modules = {
            "flash_attn": sys.modules[__name__],
            "flash_attn.bert_padding": bert_padding,
            "flash_attn.flash_attn_interface": flash_attn_interface,
        }
        _aliases.add(modules, "flash_attn", __version__, replace)
    elif version == 3:
        _aliases.add({"flash_attn_interface": _version_3}, "flash_attn_3", "3.0.0", replace)
    else:
        raise InputError(f"version is {version!r}; it must be 2 or 3")
