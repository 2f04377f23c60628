#!/usr/bin/env bash
# Every check that needs an NVIDIA GPU. Run it with a Python that has a CUDA build of torch,
# musabridge[dev] and what benchmarks/workloads.py needs.
# Name some of `tests`, `oracles`, `benchmarks`, `extensions` and `serving` to run only those.
# `serving` installs vLLM into that Python's environment. CUDA_VLLM is the command of an ordinary vLLM 0.24.0.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
status=0

tests() {
    MUSABRIDGE_EMULATE=nvidia $python -m pytest -q -n 8 --tb=short tests/{activation,backend,cli,collectives,emulator,flash,integrations,own_kernels,patching,redirect,routing,selftest,stand_ins,workarounds}
}

# What the other checks expect of the libraries and of PTX is what real CUDA does.
oracles() {
    $python -m musabridge.selftest.libraries && $python scripts/compare_ptx.py build/ptx
}

benchmarks() {
    $python benchmarks/operators.py --emulate nvidia && $python benchmarks/graph_replay.py &&
        $python benchmarks/collectives.py && $python benchmarks/workloads.py
}

extensions() {
    make gpu-extensions GPU_PYTHON="$python"
}

serving() {
    $python -m musabridge install --emulate nvidia vllm==0.24.0 &&
        MUSABRIDGE_EMULATE=nvidia $python -m pytest -s -m serving tests/serving &&
        $python benchmarks/served_tokens.py ${CUDA_VLLM:?name the vllm command of an environment for CUDA}
}

$python -m musabridge build --emulate nvidia || exit
for check in ${@:-tests oracles benchmarks extensions serving}; do
    $check || status=1
done
exit $status
