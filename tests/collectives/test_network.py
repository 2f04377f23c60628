import pytest
import torch
import torch.distributed as dist
from support import EMULATOR

from musabridge import MusabridgeError
from musabridge.collectives.network import matching


@pytest.mark.parametrize(
    ("pattern", "chosen"),
    [
        ("eth", "eth1 eth10"),
        ("=eth1", "eth1"),
        ("=eth1:5000,ib0:5001", "eth1 ib0"),
        ("ib,lo", "lo ib0"),
        ("^lo,eth", "ib0"),
        ("^=eth1,lo", "eth10 ib0"),
    ],
)
def test_patterns(pattern, chosen):
    assert matching(pattern, ["lo", "eth1", "eth10", "ib0"]) == chosen.split()


@pytest.mark.usefixtures("musa")
def test_nccls_variables_are_obeyed(monkeypatch, capfd):
    def start(nccl, gloo):
        monkeypatch.setenv("NCCL_SOCKET_IFNAME", nccl)
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", gloo)
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)

    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.setenv("TORCH_NCCL_NAN_CHECK", "1")
    with pytest.raises(MusabridgeError, match="absent9"):
        start("absent9", "lo")
    start("=lo", "absent9")
    try:
        x = torch.ones(2, device="cuda")
        dist.all_reduce(x)
        assert "over lo" in capfd.readouterr().out or EMULATOR == "nvidia"  # NCCL reads the variable once.
        with pytest.raises(RuntimeError, match="NaN"):
            dist.all_reduce(x * torch.nan)
    finally:
        dist.destroy_process_group()


@pytest.mark.usefixtures("musa")
def test_what_passes_through_the_host_cannot_be_captured(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    x = torch.ones(2, device="cuda")
    try:
        with (
            pytest.raises(RuntimeError, match="cannot be captured"),
            torch.cuda.graph(torch.cuda.CUDAGraph()),
        ):
            dist.all_reduce(x)
    finally:
        dist.destroy_process_group()
