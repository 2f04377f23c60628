# The compiled backend, which `register` loads under this name. csrc/module.cpp defines it.
from typing import Any

def __getattr__(name: str) -> Any: ...
