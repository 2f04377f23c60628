import re
import runpy

import pytest
from support import ROOT

from musabridge import MusabridgeError
from musabridge.core import settings

SOURCE = ROOT / "src" / "musabridge"
KNOWN = {name for group in settings.TABLE.values() for name in group}


def test_the_page_is_current():
    generator = runpy.run_path(str(ROOT / "scripts" / "generate_variables_page.py"))
    assert generator["PAGE"].read_text() == generator["page"]()


def test_the_table_has_every_variable_that_the_code_names():
    sources = [path for suffix in ("py", "cpp", "h") for path in SOURCE.rglob(f"*.{suffix}")]
    reads = re.compile(r'(?:getenv|environ\.get|number|flag|is_set)\("((?:MUSA|TORCHADA)\w+)"')
    named = {name for path in sources for name in reads.findall(path.read_text())}
    assert len(named) > 5 and named <= KNOWN


@pytest.mark.parametrize(("value", "is_on"), [("1", True), ("Yes", True), ("off", False), ("", False)])
def test_switches(value, is_on):
    assert settings.flag(settings.NO_FALLBACK, {settings.NO_FALLBACK: value}) is is_on


def test_a_misspelt_switch_is_an_error():
    with pytest.raises(MusabridgeError, match="MUSABRIDGE_NO_FALLBACK='ture'"):
        settings.flag(settings.NO_FALLBACK, {settings.NO_FALLBACK: "ture"})


@pytest.mark.parametrize(("value", "expected"), [("", None), ("3", 3)])
def test_a_count_is_read(value, expected, monkeypatch):
    monkeypatch.setenv(settings.JOBS, value)
    assert settings.count(settings.JOBS) == expected


@pytest.mark.parametrize("value", ["0", "-1", "all", "2.5"])
def test_anything_else_is_no_count(value, monkeypatch):
    monkeypatch.setenv(settings.JOBS, value)
    with pytest.raises(MusabridgeError, match=r"MAX_JOBS=.* is not a count"):
        settings.count(settings.JOBS)
