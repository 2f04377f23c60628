"""CUDA source in, MUSA source and findings out. Needs neither torch nor an SDK."""

from musabridge.port.findings import Finding
from musabridge.port.names import musa_name
from musabridge.port.options import Include, Options
from musabridge.port.porter import INCLUDE_DIR, MAX_SOURCE_BYTES, Ported, port_source

__all__ = [
    "INCLUDE_DIR",
    "MAX_SOURCE_BYTES",
    "Finding",
    "Include",
    "Options",
    "Ported",
    "musa_name",
    "port_source",
]
