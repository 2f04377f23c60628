"""Sends to the router each call that the provider would refuse, or would compute on the host uncounted."""

from dataclasses import dataclass

from musabridge.patching import Journal, patch
from musabridge.supplement import compiled
from musabridge.workarounds.bounds import is_before, loaded_version

_NETWORK = "float16 bfloat16 float32"


@dataclass(frozen=True)
class Gap:
    """Kernels that torch_musa lists but that do not serve every call."""

    # Each name stands for all its overloads, and for the in-place form.
    operators: str
    # The dtypes of the first tensor for which torch_musa's kernels do work.
    served: str = ""
    # The name of an argument that must also be true for them to work.
    needed_flag: str = ""
    # None while no release is known to have closed it.
    fixed_in: str | None = None


# The files are those of torch_musa's `csrc/aten/`.
GAPS = (
    # ops/FusedAdam.cpp only raises.
    Gap("_fused_adam _fused_adamw", fixed_in="2.11.0.post2"),
    # linalg/BatchLinearAlgebra.cpp has no kernel behind the first two, and computes the rest on the host, as
    # ops/LinearAlgebra.cpp does the last.
    Gap("linalg_eig _linalg_eigvals linalg_eigvals _linalg_eigh _linalg_svd"),
    Gap("linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq"),
    # ops/attention/mudnn/Attention.cpp ignores `seqused_k`, and dropout in the gradient. It refuses a window,
    # even the endless one that `varlen_attn` passes.
    Gap("_flash_attention_forward _flash_attention_backward"),
    # ops/Assert.cpp makes the host wait, which a graph cannot do.
    Gap("_assert_async"),
    # ops/{Conv,BatchNorm,LayerNorm,GroupNorm,SoftMax,Dropout,Baddbmm,Reduce}.cpp
    Gap("convolution_overrideable convolution_backward_overrideable", _NETWORK),
    Gap("native_batch_norm _native_batch_norm_legit", _NETWORK),
    Gap("native_layer_norm native_layer_norm_backward native_group_norm", _NETWORK),
    Gap("_softmax_backward_data _log_softmax_backward_data", _NETWORK),
    Gap("native_dropout native_dropout_backward baddbmm norm", _NETWORK),
    # ops/BatchNorm.cpp. In eval mode it reads saved statistics that the forward pass has left uninitialised.
    Gap("native_batch_norm_backward", _NETWORK, needed_flag="train"),
    # ops/Clamp.cpp, musa/Arange.mu, Ternary.cpp. The first also truncates an integer tensor's float bounds.
    Gap("clamp clamp_min clamp_max arange addcdiv", f"{_NETWORK} int32 int64"),
    # ops/Bucketize.cpp, Pool.cpp
    Gap("bucketize", "float32 int32 int64"),
    Gap("avg_pool2d_backward", "float32"),
)

# For each overload that has a gap, the types that are left to the provider.
SERVED: dict[str, list[str]] = {}


@patch("routes")
def _routes(journal: Journal) -> None:
    kernels = compiled.extension().Kernels()
    journal.on_undo(kernels.remove)
    kernels.route_the_rest()
    for gap in GAPS:
        if is_before(loaded_version(), gap.fixed_in):
            for overload in kernels.route_other_types(gap.operators, gap.served.split(), gap.needed_flag):
                journal.set_item(SERVED, overload, gap.served.split())
