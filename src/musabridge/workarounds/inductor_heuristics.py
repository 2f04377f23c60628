"""CUDA's heuristics for the Triton templates that torch_musa has none for.

Affects: torch_musa before 2.11.0.post2. Inductor then finds no configuration for a matrix product.
Delete when: that is the oldest supported torch_musa.
"""

import sys
from typing import Any

from musabridge.patching import Journal
from musabridge.workarounds.bounds import workaround

_REGISTRY = "torch._inductor.template_heuristics.registry"


class _WithCudaDefaults(dict[tuple[Any, ...], Any]):
    """Keyed by template, device type and operator. Looked up late, so that torch_musa's own entries win."""

    def _key(self, key: Any) -> Any:
        template, device, *rest = key
        borrows = device == "musa" and str(template).startswith("triton::") and not super().__contains__(key)
        return (template, "cuda", *rest) if borrows else key

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._key(key))

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        return super().__getitem__(self._key(key))

    def get(self, key: tuple[Any, ...], default: Any = None) -> Any:
        return super().get(self._key(key), default)


@workaround("inductor_heuristics", fixed_in="2.11.0.post2", after=_REGISTRY)
def _heuristics(journal: Journal) -> None:
    registry: Any = sys.modules[_REGISTRY]
    original, replacement = (
        registry._TEMPLATE_HEURISTIC_REGISTRY,
        _WithCudaDefaults(registry._TEMPLATE_HEURISTIC_REGISTRY),
    )
    journal.replace(registry, "_TEMPLATE_HEURISTIC_REGISTRY", replacement)
    journal.on_undo(lambda: original.update(replacement))
    registry._HEURISTIC_CACHE.clear()
    journal.on_undo(registry._HEURISTIC_CACHE.clear)
