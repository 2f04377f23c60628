import importlib

import pytest


@pytest.fixture
def fa(no_fallback):
    return importlib.import_module("flash_attn")


@pytest.fixture
def small_tiles(fa, monkeypatch):
    """Short sequences then take the paths of long ones."""
    from musabridge.stand_ins.flash import groups, tiles

    monkeypatch.setattr(tiles, "SCORES_AT_ONCE", 160)
    monkeypatch.setattr(tiles, "_BANDED_QUERIES", 4)
    monkeypatch.setattr(groups, "_ELEMENTS_AT_ONCE", 1100)
    monkeypatch.setattr(groups, "_SCORES_ALONE", 100)
