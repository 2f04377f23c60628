import copy
import pickle

import pytest
import torch

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("wrap", [lambda function: function, torch.compile(backend="eager", fullgraph=True)])
def test_autocast_to_a_wide_type_widens(dtype, wrap):
    def product(a, b):
        with torch.autocast("cuda", dtype):
            return a @ b

    x = torch.ones(2, 2, device="cuda")
    assert wrap(product)(x.half(), x).dtype == dtype


def test_a_wide_autocast_can_be_disabled():
    x = torch.ones(2, 2, device="cuda").half()
    with torch.autocast("cuda", torch.float32, enabled=False):
        assert (x @ x).dtype == torch.float16


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_module_may_keep_an_autocast_and_be_copied(duplicate):
    model = torch.nn.Linear(2, 2).cuda()
    model.precision = torch.autocast("cuda", torch.bfloat16)
    with duplicate(model).precision:
        assert model(torch.ones(2, device="cuda")).dtype == torch.bfloat16
