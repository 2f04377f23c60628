"""Saving FX graphs: a GraphModule as Python source, and an exported program as JSON."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.serialization.names import STRING_LITERAL, saved_device

# FX writes a device as its repr. Autocast's calls take a device type first, as text.
_IN_SOURCE = re.compile(
    rf"\b(?:device\(type=|_enter_autocast\(|wrap_with_autocast\()(?P<device>'musa')|{STRING_LITERAL}"
)
_AUTOCAST_CALLS = ("wrap_with_autocast", "_enter_autocast")


def _saved_source(source: str) -> str:
    saved = repr(saved_device("musa"))
    return _IN_SOURCE.sub(
        lambda match: match[0].removesuffix(match["device"]) + saved if match["device"] else match[0], source
    )


def _reduce(original: Callable[..., Any], module: Any, *args: Any) -> Any:
    """Edits the code in the pickled state. That state is a copy, so the module does not change."""
    rebuild, (state, *rest) = original(module, *args)
    return rebuild, (state | {"_code": _saved_source(state["_code"])}, *rest)


def _save_source(
    original: Callable[..., None], self: Any, module_name: str, src: str, *args: Any, **kwargs: Any
) -> None:
    is_graph = module_name.startswith("fx-generated.")
    original(self, module_name, _saved_source(src) if is_graph else src, *args, **kwargs)


def _to_folder(
    original: Callable[..., None], self: Any, folder: str | os.PathLike[str], *args: Any, **kwargs: Any
) -> None:
    original(self, folder, *args, **kwargs)
    source = Path(folder, "module.py")
    source.write_text(_saved_source(source.read_text()))


@patch("serialization.GraphModule", after="torch.fx")
def _graph_module(journal: Journal) -> None:
    from torch.fx._lazy_graph_module import _LazyGraphModule
    from torch.fx.graph_module import GraphModule, PackageExporter

    for kind in (_LazyGraphModule, GraphModule):
        journal.wrap(kind, "__reduce__", _reduce)
        journal.wrap(kind, "__reduce_package__", _reduce)
    journal.wrap(GraphModule, "to_folder", _to_folder)
    journal.wrap(PackageExporter, "save_source_string", _save_source)


def _new_device(original: Callable[..., None], device: Any, *args: Any, **kwargs: Any) -> None:
    original(device, *args, **kwargs)
    device.type = saved_device(device.type)


def _add_call(original: Callable[..., None], serializer: Any, node: torch.fx.Node) -> None:
    original(serializer, node)
    if getattr(node.target, "__name__", None) in _AUTOCAST_CALLS:
        first = serializer.graph_state.nodes[-1].inputs[0]
        first.arg = type(first.arg).create(as_string=saved_device(first.arg.as_string))


@patch("serialization.export", after="torch._export.serde.serialize")
def _export(journal: Journal) -> None:
    # The module is still being imported, so it is not yet an attribute of its package.
    serde = sys.modules["torch._export.serde.serialize"]
    journal.wrap(serde.Device, "__init__", _new_device)
    journal.wrap(serde.GraphModuleSerializer, "handle_call_function", _add_call)
