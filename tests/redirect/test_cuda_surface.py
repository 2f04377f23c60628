import pytest
import torch
from redirect import cuda_surface

pytestmark = [
    pytest.mark.usefixtures("musa", "steady_memory"),
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning"),
]


@pytest.mark.parametrize("name", cuda_surface.public_names())
def test_a_public_name_works_or_says_why_not(name):
    outcome = cuda_surface.outcome(name)
    assert outcome == "works" or "; " in outcome, "a refusal gives a reason and a remedy"


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the page describes torch 2.13")
def test_the_page_is_current():
    assert cuda_surface.PAGE.read_text() == cuda_surface.page()


def test_private_names_that_sglang_and_vllm_use():
    assert torch.cuda._is_compiled() and torch.cuda._device_count_nvml() == torch.cuda.device_count()
    assert torch._C._cuda_getCurrentRawStream(0) == 0 and torch._C._cuda_CUDAAllocator_AllocatorState
    x = torch.ones(1, device="cuda")
    assert any(
        0 <= x.data_ptr() - each["address"] < each["total_size"]
        for each in torch.cuda.memory._snapshot()["segments"]
    )
