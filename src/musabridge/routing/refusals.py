"""What to do instead, for each operator that CUDA has, that the CPU lacks, and that no route serves."""

# A name stands for all its overloads, unless it says which.
REMEDIES = {
    "keep the pruned weights dense. The 2:4 sparse formats are those of NVIDIA's tensor cores": """
        _cslt_compress _cslt_sparse_mm _cslt_sparse_mm_search _sparse_semi_structured_addmm
        _sparse_semi_structured_apply _sparse_semi_structured_apply_dense _sparse_semi_structured_linear
        _sparse_semi_structured_mm _sparse_semi_structured_tile _to_sparse_semi_structured
    """,
    "call torch.nn.functional.scaled_dot_product_attention, in 16 or 32 bits": """
        _cudnn_attention_backward _cudnn_attention_forward _fill_mem_eff_dropout_mask_
        _flash_attention_forward.quantized _scaled_dot_product_flash_attention.quantized
        _triton_multi_head_attention _triton_scaled_dot_attention
    """,
    "call torch.nn.functional.ctc_loss": """
        _cudnn_ctc_loss _use_cudnn_ctc_loss _use_miopen_ctc_loss miopen_ctc_loss
    """,
    "use torch.nn.LSTM, GRU or RNN": """
        _cudnn_init_dropout_state _cudnn_rnn _cudnn_rnn_backward _cudnn_rnn_flatten_weight miopen_rnn
        miopen_rnn_backward
    """,
    "call its counterpart in torch.nn.functional. This one is for AMD's cards": """
        miopen_batch_norm miopen_batch_norm_backward miopen_convolution miopen_convolution_add_relu
        miopen_convolution_relu miopen_convolution_transpose miopen_depthwise_convolution
    """,
    "call torch._weight_int8pack_mm or _weight_int4pack_mm, on weights not reordered for CUTLASS": """
        _mixed_dtypes_linear
    """,
    "call torch._scaled_mm for each group": "_scaled_grouped_mm _scaled_grouped_mm_v2",
    "draw with a torch.Generator, or use torch 2.14, which has a kernel for the CPU": """
        _philox_key_fold_in _philox_key_split _philox_normal_ _philox_uniform_
    """,
    "call torch.linalg.solve on the dense matrix": "_spsolve",
}  # fmt: skip
REFUSED = {name: text for text, names in REMEDIES.items() for name in names.split()}
# torch_musa lists kernels of its own for these, from this release on. Its calls never reach the router.
GAINED_BY_TORCH_MUSA = dict.fromkeys(
    """
    _cslt_compress _cslt_sparse_mm _cslt_sparse_mm_search _mixed_dtypes_linear _scaled_grouped_mm
    _sparse_semi_structured_addmm _sparse_semi_structured_apply _sparse_semi_structured_apply_dense
    _sparse_semi_structured_linear _sparse_semi_structured_mm _sparse_semi_structured_tile
    _to_sparse_semi_structured
    """.split(),
    "2.9.1",
)


def remedy(overload: str) -> str:
    if "::" in overload:
        return "if it belongs to an extension, rebuild that under `musabridge run`."
    if own := REFUSED.get(overload) or REFUSED.get(overload.partition(".")[0]):
        return f"{own}."
    return "check the operands' shapes, dtypes and layouts. If CUDA takes them, report this message."
