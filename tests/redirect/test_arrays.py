"""Objects with `__cuda_array_interface__` as the data of a tensor."""

import gc
import weakref

import pytest
import torch

import musabridge

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("error")]


class Array:
    def __init__(self, tensor, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | changes


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.complex64])
@pytest.mark.parametrize(
    "part",
    [lambda x: x, lambda x: x.T[1:, ::2], lambda x: x[1, 2], lambda x: x[:0], lambda x: x[0].expand(2, 4)],
)
def test_memory_is_shared(dtype, part):
    x = part(torch.arange(12).view(3, 4).to("cuda", dtype))
    array = Array(x)
    for y in torch.as_tensor(array), torch.as_tensor(data=array, device="cuda"), torch.asarray(array):
        assert (y.device, y.dtype, y.shape, y.tolist()) == (x.device, dtype, x.shape, x.tolist())
        assert y.data_ptr() == x.data_ptr() or not x.numel()


def test_the_others_copy_and_convert():
    x = torch.arange(3.0, device="cuda")
    copies = [
        torch.tensor(Array(x), requires_grad=True),
        torch.as_tensor(Array(x), dtype=torch.float64),
        torch.asarray(Array(x), copy=True),
        torch.ones(1, dtype=torch.int32).new_tensor(Array(x)),
    ]
    x.zero_()
    assert [each.tolist() for each in copies] == [[0, 1, 2]] * 4
    assert copies[0].requires_grad and copies[1].dtype == torch.float64
    assert (copies[3].dtype, copies[3].is_cpu) == (torch.int32, True)


def test_the_array_lives_as_long_as_any_view():
    array = Array(torch.arange(4.0, device="cuda"))
    view, alive = torch.as_tensor(array)[2:].detach(), weakref.ref(array)
    del array
    gc.collect()
    assert alive() and view.tolist() == [2, 3]
    del view
    gc.collect()
    assert not alive()


def test_the_card_is_that_of_the_address(two_devices):
    assert torch.as_tensor(Array(torch.ones(1, device="cuda:1"))).device.index == 1


def test_bad_descriptions_are_refused():
    x, host = torch.ones(4, device="cuda"), torch.ones(4)
    for changes, error, text in (
        ({"data": (host.data_ptr(), False)}, musabridge.MusabridgeError, "not memory of a MUSA GPU"),
        ({"data": (x.data_ptr(), True)}, TypeError, "read-only"),
        ({"typestr": ">f4"}, TypeError, "no dtype"),
        ({"strides": (6,)}, ValueError, "strides"),
        ({"strides": (-4,)}, ValueError, "strides"),
    ):
        with pytest.raises(error, match=text):
            torch.as_tensor(Array(x, **changes))
