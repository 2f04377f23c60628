from types import SimpleNamespace

import pytest
import torch
from support import cpu_emulator_only, run

from musabridge.redirect import properties

pytestmark = pytest.mark.usefixtures("musa")


@pytest.fixture
def native(monkeypatch):
    """Our backend's properties, while the provider reports only those that torch_musa does."""
    whole = torch.musa.get_device_properties(0)
    few = SimpleNamespace(
        **{name: vars(whole)[name] for name in ("name", "major", "minor", "multi_processor_count")}
    )
    monkeypatch.setattr(torch.musa, "get_device_properties", lambda index: few)
    properties._attributes.cache_clear()
    yield whole
    properties._attributes.cache_clear()


def test_the_runtime_supplies_what_the_provider_lacks(native):
    card = torch.cuda.get_device_properties(0)
    known = (vars(native).keys() & properties.ATTRIBUTES.keys()) - {"major", "minor"}
    assert len(known) == 9 and all(getattr(card, name) == getattr(native, name) for name in known)
    assert card.memory_clock_rate > 100_000 and card.memory_bus_width % 32 == 0


def test_a_runtime_that_numbers_its_attributes_otherwise_is_not_believed(native):
    torch.musa.get_device_properties(0).multi_processor_count += 1
    with pytest.raises(AttributeError, match="reports no 'L2_cache_size'"):
        torch.cuda.get_device_properties(0).L2_cache_size  # noqa: B018


@cpu_emulator_only
def test_a_card_has_one_uuid_in_every_process():
    code = "import torch; print(torch.cuda.get_device_properties(0).uuid, end='')"
    first, second = (str(torch.cuda.get_device_properties(index).uuid) for index in range(2))
    assert run(code, CUDA_VISIBLE_DEVICES="1").stdout == second != first
