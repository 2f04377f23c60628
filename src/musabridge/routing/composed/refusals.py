"""What to do instead, for each operator that CUDA has, that the CPU lacks, and that no route serves."""

_SEMI_STRUCTURED = "keep the pruned weights dense. The 2:4 sparse formats are those of NVIDIA's tensor cores."

_REMEDIES = {
    "_cslt_compress _cslt_sparse_mm _cslt_sparse_mm_search _to_sparse_semi_structured": _SEMI_STRUCTURED,
    "_sparse_semi_structured_addmm _sparse_semi_structured_linear _sparse_semi_structured_mm": _SEMI_STRUCTURED,
    "_sparse_semi_structured_apply _sparse_semi_structured_apply_dense": _SEMI_STRUCTURED,
    "_sparse_semi_structured_tile": _SEMI_STRUCTURED,
}
REFUSED = {name: text for names, text in _REMEDIES.items() for name in names.split()}


def remedy(overload: str) -> str:
    if "::" in overload:
        return "if it belongs to an extension, rebuild that under `musabridge run`."
    return (
        REFUSED.get(overload)
        or REFUSED.get(overload.partition(".")[0])
        or "check the operands' shapes, dtypes and layouts. If CUDA takes them, report this message."
    )
