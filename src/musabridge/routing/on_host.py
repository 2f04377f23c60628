"""torch's functions that fall back to the host for every dtype, as `musabridge check` finds them in programs.

The router does not read this table, so a test calls each function and compares.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class OnHost:
    # Paths below `torch`.
    functions: str
    operator: str
    # The first release of torch_musa that computes it on the device, if any does.
    gained_in: str | None = None


ON_HOST = (
    OnHost("linalg.cond linalg.matrix_rank linalg.pinv linalg.svd linalg.svdvals", "_linalg_svd"),
    OnHost("pca_lowrank pinverse svd svd_lowrank", "_linalg_svd"),
    OnHost("linalg.eig", "linalg_eig"),
    OnHost("linalg.eigvals", "_linalg_eigvals"),
    OnHost("linalg.eigh linalg.eigvalsh", "_linalg_eigh"),
    OnHost("linalg.ldl_factor linalg.ldl_factor_ex", "linalg_ldl_factor_ex"),
    OnHost("linalg.lstsq", "linalg_lstsq"),
    OnHost("linalg.matrix_exp matrix_exp", "linalg_matrix_exp", "2.9.1"),
    OnHost("segment_reduce", "segment_reduce", "2.9.1"),
    OnHost("binomial", "binomial", "2.7.1"),
    OnHost("poisson", "poisson", "2.7.1"),
    OnHost("nn.RReLU nn.functional.rrelu", "rrelu_with_noise", "2.7.1"),
    OnHost("nn.MultiMarginLoss nn.functional.multi_margin_loss", "multi_margin_loss", "2.7.1"),
    OnHost(
        "nn.MultiLabelMarginLoss nn.functional.multilabel_margin_loss",
        "multilabel_margin_loss_forward",
        "2.7.1",
    ),
)
