"""A module is built from those of its sources that compile."""

import ctypes

import pytest

from musabridge.core.progress import Progress
from musabridge.install.partial_modules import Builder, Module
from musabridge.install.tools import ToolError

pytestmark = pytest.mark.usefixtures("musa")

SOURCES = {
    "bindings.cpp": """
        #include <exception>
        #include <string>
        int built(), rejected();
        bool it_supports_this();
        extern "C" const char* answers() {
          static std::string said = std::to_string(built()) + std::to_string(it_supports_this());
          try { rejected(); } catch (const std::exception& error) { said += error.what(); }
          return said.c_str();
        }
    """,
    "good.cu": "int built() { return 7; }",
    "bad.cu": "int rejected() { return only_on_nvidia(); }",
}


@pytest.fixture
def builder(tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)
    return Builder(tmp_path, tmp_path, [], lambda name: None if "supports" in name else f' no "{name}"')


def test_what_is_missing_raises_or_says_no(builder):
    module = Module("package/module.so", "bindings.cpp", needed=["good.cu"], wanted=["bad.cu"])
    files, rejected = builder.build([module], Progress(""))
    assert list(rejected) == ["bad.cu"] and "only_on_nvidia" in rejected["bad.cu"]
    answers = ctypes.CDLL(str(files["package/module.so"])).answers
    answers.restype = ctypes.c_char_p
    assert answers() == b'70 no "rejected"'


def test_a_needed_source_must_compile(builder):
    with pytest.raises(ToolError, match="only_on_nvidia"):
        builder.build([Module("module.so", "bindings.cpp", needed=["bad.cu"])], Progress(""))
