import json
import sys

import pytest
import torch
from support import EMULATOR, cli, execute

from musabridge.backend.mudnn.generate import generate
from musabridge.backend.mudnn.table import FLOATS, TABLE, row
from musabridge.routing.schemas import native_functions


def test_generation_is_reproducible():
    code = "from musabridge.backend.mudnn.generate import generate; print(generate(), end='')"
    assert execute([sys.executable, "-c", code], PYTHONHASHSEED=1).stdout == generate()


def test_one_row_gives_all_three_forms():
    code = generate((row("sinh", "unary", "SINH", FLOATS),))
    assert '{run_sinh, {"sinh", "sinh.out", "sinh_"}}' in code and "dnn::Unary::Mode::SINH" in code


def test_a_row_that_the_installed_torch_lacks_is_left_out():
    assert generate((*TABLE, row("not_in_torch", "unary", "ABS", FLOATS))) == generate()


def test_the_listed_routes_are_the_ones_taken(musa):
    from musabridge.backend import _C

    listed = json.loads(cli("ops", "--json", MUSABRIDGE_EMULATE=EMULATOR).stdout)["operators"]
    routes = {entry["name"]: entry["route"] for entry in listed}
    assert {routes[each.operator] for each in TABLE if each.operator in native_functions()} == {"mudnn"}
    orders = {entry["name"]: entry["routes"] for entry in listed}
    assert orders["floor"] == ["mudnn", "composed", "fallback"] and orders["mm"] == [
        "mudnn",
        "kernel",
        "fallback",
    ]
    assert (orders["batch_norm_stats"], orders["view"]) == (["composed"], ["runtime"])
    x = torch.ones(2, 2, device="cuda")
    for name, route in (
        ("exp", "mudnn"),
        ("frac", "composed"),
        ("clone", "composed"),
        ("digamma", "kernel"),
        ("linalg_matrix_exp", "fallback"),
    ):
        before = _C.fallback_counts()
        getattr(torch.ops.aten, name)(x)
        assert (routes[name], _C.fallback_counts() != before) == (route, route == "fallback")


@pytest.mark.usefixtures("no_fallback")
def test_expm1_keeps_its_digits_near_zero():
    assert torch.tensor(1e-10, device="cuda").expm1().item() == pytest.approx(1e-10, rel=1e-6)
