"""musabridge's stand-in for flash-attn. docs/flash-attn.md says what it has, and where it differs."""

import pkgutil

from flash_attn.flash_attn_interface import (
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
]
# The release whose arguments and results these functions have.
__version__ = "2.8.3"
# Where NVIDIA's package is installed too, its layers and models in plain Python run on our functions.
__path__ = pkgutil.extend_path(__path__, __name__)
