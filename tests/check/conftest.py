import json
import textwrap
from dataclasses import dataclass

import pytest

from musabridge.cli import main


@dataclass
class Result:
    status: int
    report: dict

    @property
    def verdict(self):
        return self.report["verdict"]

    @property
    def found(self):
        """Each finding as `path:line severity kind`."""
        return ["{path}:{line} {severity} {kind}".format_map(each) for each in self.report["findings"]]

    @property
    def severities(self):
        return [each["severity"] for each in self.report["findings"]]

    @property
    def text(self):
        return " ".join(f"{each['message']} {each['remedy']}" for each in self.report["findings"])


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into an empty folder, which becomes the current one."""
    for variable in ("MUSABRIDGE_CUDA_CAPABILITY", "MUSABRIDGE_CUDA_VERSION", "MUSA_HOME", "MUSA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)

    def write(files):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
            (root / name).write_bytes(data)

    return write


@pytest.fixture
def check(write, capsys):
    """Checks a project of these files, or of this one script."""

    def check(files, *flags, path="."):
        write(files if isinstance(files, dict) else {"train.py": files})
        status = main(["check", "--json", *flags, *([path] if path else [])])
        return Result(status, json.loads(capsys.readouterr().out))

    return check
