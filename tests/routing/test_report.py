"""`--report`: times, lines and ranks."""

import re
import subprocess
import textwrap

import pytest
from support import COMMAND, EMULATOR, TORCHRUN, cli, environment

from musabridge.routing.report.job import Cost, Process, Site
from musabridge.routing.report.text import render

slow = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def _on_the_host(monkeypatch):
    monkeypatch.setenv("MUSABRIDGE_NO_KERNELS", "1")


def write(path, code):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(code).removeprefix("\n"))
    return path


def table(report, folder):
    """By operator and line: the milliseconds, and the columns from the calls on."""
    rows = re.findall(r"^ +([\d.]+) (m?s) +\d+% +(.*)", report.replace(f"{folder}/", ""), re.MULTILINE)
    split = [
        (float(time) * (1 if unit == "ms" else 1000), re.split("  +", rest)) for time, unit, rest in rows
    ]
    return {tuple(cells[-2:]): (time, *cells[:-2]) for time, cells in split}


@pytest.mark.parametrize("emulator", [EMULATOR, pytest.param("torch_musa", marks=slow)])
def test_fallbacks_are_ranked_by_time_with_their_lines(tmp_path, emulator):
    write(
        tmp_path / "site-packages" / "library.py",
        "def apply(x):\n    return x.detach().histogram(1), x.lgamma()",
    )
    code = """
        import sys, torch
        sys.path.append(sys.argv[1]); import library
        x = torch.ones(2, device="cuda", requires_grad=True)
        for _ in range(3):
            torch.cuda._sleep(600_000_000)
            _, y = library.apply(x)
        torch.linalg.eigvals(torch.rand(50, 50).cuda())
        class Own(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x + 1)
            backward = staticmethod(lambda context, grad: grad.histogram(2).hist)
        Own.apply(y).sum().backward()
    """
    script = write(tmp_path / "train.py", code)
    report = cli("run", "--emulate", emulator, "--report", script, tmp_path / "site-packages").stderr
    rows = table(report, tmp_path)
    times = [time for time, _ in rows.values()]
    assert times == sorted(times, reverse=True)
    # The wait for the earlier kernels, a second in all, is not counted.
    assert rows["histogram.bin_ct", "train.py:6 > library.py:2"][0] < 700
    lacking_only_in_ours = {
        ("lgamma.out", "train.py:6 > library.py:2"): "3",
        ("digamma.out", "train.py:6 > library.py:2, backward from train.py:11"): "1",
    }
    assert {site: calls for site, (_, calls) in rows.items()} == {
        ("_linalg_eigvals", "train.py:7"): "1",
        ("histogram.bin_ct", "train.py:6 > library.py:2"): "3",
        ("histogram.bin_ct", "train.py:10, backward from train.py:11"): "1",
        **({} if emulator == "torch_musa" else lacking_only_in_ours),
    }


RANK = """
    import os, torch
    torch.distributed.init_process_group("gloo")
    rank, x = torch.distributed.get_rank(), torch.ones(2, device="cuda")
    x.histogram(1)
    if rank == 1:
        torch.linalg.eigvals(x.diag())
    torch.distributed.barrier()
    if rank == 1 and os.environ.get("DIES"):
        os._exit(0)
    torch.distributed.destroy_process_group()
"""
JOINED = {("histogram.bin_ct", "rank.py:4"): ("2", "0-1"), ("_linalg_eigvals", "rank.py:6"): ("1", "1")}


def check_joined(report, folder):
    assert report.count("fallbacks took") == 1 and "2 processes" in report
    assert {site: row[1:] for site, row in table(report, folder).items()} == JOINED
    assert not list(folder.glob("musabridge-report-*"))


@slow
@pytest.mark.parametrize("emulator", [EMULATOR, "torch_musa"])
def test_torchruns_ranks_are_joined_even_if_one_is_killed(tmp_path, emulator):
    command = ["run", "--emulate", emulator, "--report", *TORCHRUN, 2, write(tmp_path / "rank.py", RANK)]
    check_joined(cli(*command, DIES=1, TMPDIR=tmp_path).stderr, tmp_path)


@slow
def test_ranks_that_were_started_apart_are_joined(tmp_path):
    script = write(
        tmp_path / "rank.py",
        RANK.replace(
            '"gloo"', f'"gloo", "{tmp_path.as_uri()}/store?world_size=2&rank=" + os.environ["RANK"]'
        ),
    )
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "TMPDIR": tmp_path}
    command = [*COMMAND, "run", "--emulate", EMULATOR, "--report", script]
    ranks = [
        subprocess.Popen(command, env=environment(RANK=rank, **shared), stderr=subprocess.PIPE, text=True)
        for rank in range(2)
    ]
    check_joined("".join(each.communicate()[1] for each in ranks), tmp_path)


@slow
def test_forked_workers_and_compiled_code(tmp_path):
    code = """
        import multiprocessing, torch
        def work():
            compiled = torch.compile(lambda x: x.lgamma(), backend="eager")
            compiled(torch.ones(2, device="cuda"))
            traced = [code.co_name for code in torch._dynamo.utils.orig_code_map.values.values()]
            assert "<lambda>" in traced and "fell_back" not in traced
        for _ in range(2):
            (worker := multiprocessing.get_context("fork").Process(target=work)).start()
            worker.join()
            assert worker.exitcode == 0
    """
    report = cli("run", "--emulate", EMULATOR, "--report", write(tmp_path / "a.py", code)).stderr
    assert "2 processes" in report and table(report, tmp_path)["lgamma.out", "a.py:3"][1] == "2"


def test_a_long_table_is_cut_and_runs_of_ranks_are_short():
    costs = {Site("op", f"a.py:{line}", ""): Cost(1, line / 1000) for line in range(1, 23)}
    lines = render([Process(1, rank, costs) for rank in (0, 1, 2, 5)]).splitlines()
    assert lines[0] == "musabridge: 4 processes: fallbacks took 1.01 s, the costliest first:"
    assert lines[2].split() == ["88.0", "ms", "9%", "4", "0-2,5", "op", "a.py:22"]
    assert lines[-3] == "  and 2 more, which took 12.0 ms" and lines[-1].split() == ["88", "op"]
    assert render([Process(7)]) == "musabridge: process 7: no operator fell back to the host\n"
