import fcntl
import os
import struct
import sys
import termios
import threading
import time

import pytest

from musabridge.core import progress


@pytest.fixture(autouse=True)
def _hasty(monkeypatch):
    monkeypatch.setattr(progress, "QUIET", 0.05)
    monkeypatch.setattr(progress, "_REDRAW", 0.01)
    monkeypatch.setenv("TERM", "xterm")


def test_a_log_gets_one_plain_line_and_none_for_a_short_step(capfd):
    with progress.showing("short", after=60):
        pass
    with progress.showing("long", after=0) as shown:
        shown.update("1/2")
        time.sleep(0.05)
    assert capfd.readouterr().err == "musabridge: long\n"


def test_a_terminal_gets_a_line_that_fits_and_is_redrawn(monkeypatch):
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 40, 0, 0))
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as seen:  # noqa: PTH123
        monkeypatch.setattr(sys, "stderr", stream)
        with progress.showing("compiling " + "x" * 80) as shown:
            for detail in ("1/2", "2/2"):
                shown.update(f"{detail}\n")
                while not (line := seen.read(999).decode().split("\r\x1b[K")[-1]).endswith(f"s, {detail}]"):
                    assert "\n" not in line
                assert line.startswith("musabridge: compiling x") and len(line) == 39
        monkeypatch.undo()


def wait_for(text, capfd):
    seen = ""
    while text not in (seen := seen + capfd.readouterr().err):
        time.sleep(0.01)


@pytest.mark.timeout(60)
def test_an_extensions_build_and_the_wait_for_its_lock(musa, tmp_path, capfd):
    from torch.utils import cpp_extension

    (tmp_path / "build.ninja").write_text(
        "rule r\n  command = until [ -e go ]; do sleep 0.01; done\nbuild a.o: r\n"
    )

    def build():
        if hasattr(cpp_extension, "FileLock"):
            (lock := cpp_extension.FileLock(tmp_path / "lock")).acquire()
        else:
            (lock := cpp_extension.FileBaton(tmp_path / "lock")).try_acquire()
        cpp_extension._run_ninja_build(str(tmp_path), False, "failed")
        lock.release()

    builders = [threading.Thread(target=build) for _ in range(2)]
    try:
        for builder, line in zip(
            builders, ("compiling the extension in", "waiting for another"), strict=True
        ):
            builder.start()
            wait_for(f"musabridge: {line}", capfd)
    finally:
        (tmp_path / "go").touch()
    for builder in builders:
        builder.join()
