"""What the check says of a call is what happens when it runs."""

import functools
import json
import re

import pytest
import torch
from support import ROOT

from musabridge.core import refused_names
from musabridge.routing import refusals
from musabridge.routing.on_host import ON_HOST

FUNCTIONS = {name: row.operator for row in ON_HOST for name in row.functions.split()}


def call(name, x):
    function, labels = functools.reduce(getattr, name.split("."), torch), torch.arange(4, device="cuda")
    if name.startswith("nn.utils"):
        return function(torch.nn.Linear(4, 4).cuda())(x)
    if name.startswith("nn.") and "functional" not in name:
        function = function()
    if "margin" in name.lower():
        return function(x, labels.repeat(4, 1) if "label" in name.lower() else labels)
    if name == "segment_reduce":
        return function(x, "sum", lengths=labels[1::2])
    if name == "nn.functional.rrelu":
        return function(x, training=True)
    return function(x, x) if name in ("linalg.lstsq", "binomial") else function(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_is_called_slow_goes_to_the_host(no_fallback, name):
    x = (torch.eye(4) / 2).cuda()
    with pytest.raises(RuntimeError, match=FUNCTIONS[name]):
        call(name, x)


def test_what_torch_musa_is_said_to_serve_is_in_its_table():
    text = (ROOT / "src/musabridge/stand_ins/torch_musa/torch_musa/operators.txt").read_text()
    since = {
        word: release
        for release, words in reversed(re.findall(r"\[PrivateUse1 since (.+)\]([^[]*)", text))
        for word in re.findall(r"(?<![\w{,.])\w+", words)
    }
    claimed = {row.operator: row.gained_in for row in ON_HOST if row.gained_in}
    assert claimed == {name: since.get(name) for name in claimed}
    assert {name: since[name] for name in refusals.REFUSED if name in since} == refusals.GAINED_BY_TORCH_MUSA
    names = json.loads((ROOT / "tests/torch_musa_names.json").read_text())
    refused = {path for paths in refused_names.REASONS.values() for path in paths}
    assert refused & set(names) == {
        name for name, first in refused_names.GAINED_BY_TORCH_MUSA.items() if first == "2.7.1"
    }


def test_the_check_agrees_with_the_page_of_tried_names(check):
    refused, working = (ROOT / "docs/torch-cuda.md").read_text().split("## Working")
    refused = re.findall(r"`([\w.]+)`", "".join(re.findall(r"^\| `.*? \|", refused, re.MULTILINE)))
    names = refused + re.findall(r"`([\w.]+)`", working)
    result = check("\n".join(f"torch.cuda.{name}()" for name in names))
    assert len(refused) > 30 and [names[each["line"] - 1] for each in result.report["findings"]] == refused
