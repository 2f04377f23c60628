"""Which route each ATen operator takes first on our backend."""

from typing import Any

from musabridge.backend import _C
from musabridge.backend.mudnn.categories import CATEGORIES
from musabridge.backend.mudnn.table import TABLE
from musabridge.routing import listing
from musabridge.routing.schemas import kernel_forms, native_functions

# Their kernels in csrc/dispatch/, in numbers.cpp and composites.cpp, only check or plan torch's composition.
_WRAPPED_COMPOSITES = ("addr", "embedding", "scalar_tensor", "_to_copy", "arange", "clone", "zeros", "ones")


def routes() -> list[dict[str, Any]]:
    functions = native_functions()
    details = {
        str(form.func.name): {"class": CATEGORIES[row.category].vendor_class, "dtypes": list(row.dtypes)}
        for row in TABLE
        if row.operator in functions
        for form in kernel_forms(functions[row.operator])
    }
    return [
        {**entry, **(details.get(entry["name"], {}) if entry["route"] == "mudnn" else {})}
        for entry in listing.operators(_C, _of_kernel)
    ]


def _of_kernel(name: str) -> list[str] | None:
    if name.startswith("_foreach_") and listing.has_kernel(name, "PrivateUse1"):
        return [*(route for route in _C.route_names(name) if route == "kernel"), "composed"]
    if _C.has_own_routes(name):
        return list(_C.route_names(name))
    is_composite = listing.has_kernel(name, "CompositeImplicitAutograd") or name.startswith(
        _WRAPPED_COMPOSITES
    )
    return ["runtime"] if listing.has_kernel(name, "PrivateUse1") and not is_composite else None
