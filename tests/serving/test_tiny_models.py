"""The vLLM of `musabridge install` serves tiny models as transformers computes them."""

import contextlib
import itertools
import random
import re
from typing import NamedTuple

import pytest
import torch
from serving.server import NAME, serving, under
from support import EMULATOR

pytestmark = [pytest.mark.serving, pytest.mark.timeout(1800)]

# A step takes 32 tokens, so longer prompts are prefilled in chunks.
OPTIONS = """
    --max-model-len 128 --max-num-batched-tokens 32 --max-num-seqs 4 --cudagraph-capture-sizes 1 4
    --kv-cache-memory-bytes 8M --gpu-memory-utilization 0.1 --enable-prompt-tokens-details
""".split()
# The provider and the number of cards.
MACHINES = ("cpu-1", "cpu-2", "torch_musa-1", "torch_musa-2") if EMULATOR == "cpu" else (f"{EMULATOR}-1",)


class Case(NamedTuple):
    model: str
    options: str = ""
    dtype: str = "float32"
    # How far a token's log-probability may be off.
    tolerance: float = 2e-3
    emulators: str = "cpu nvidia"


# Dynamo cannot trace Triton's interpreter, which these would call from compiled code.
EAGER_ON_CPU = "--enforce-eager" * (EMULATOR == "cpu")
FURTHER = {
    "mla": Case("mla", "", "bfloat16", 0.15),
    "gptq": Case("gptq", "", "float16", 0.03),
    "awq": Case("awq", EAGER_ON_CPU, "float16", 0.03),
    # It also rounds the activations.
    "fp8": Case("fp8", "", "bfloat16", 0.3),
    "window": Case("window"),
    "shared_expert": Case("shared_expert"),
    "mamba": Case("mamba"),
    "mamba2": Case("mamba2", EAGER_ON_CPU),
    # The interpreter cannot run its kernels.
    "linear_attention": Case("linear_attention", "", "bfloat16", 0.15, "nvidia"),
    "offloaded": Case("dense", "--cpu-offload-gb 1"),
    # These need two cards.
    "pipeline": Case("deep", "-pp 2", emulators="cpu"),
    "expert_parallel": Case("moe", "-tp 2 --enable-expert-parallel", emulators="cpu"),
}


class Server:
    def __init__(self, client, reference, tolerance, log):
        self.client, self.reference, self.tolerance, self.log = client, reference, tolerance, log

    def complete(self, prompt, tokens=4, **options):
        options = {"temperature": 0, "logprobs": 0, **options}
        return self.client.completions.create(model=NAME, prompt=prompt, max_tokens=tokens, **options)

    def check(self, prompt, choice, is_greedy=True):
        """Returns each token's rank in the reference."""
        tokens = list(map(int, choice.text.split()))
        with torch.no_grad():
            scores = (
                self.reference(torch.tensor([prompt + tokens]))
                .logits[0, len(prompt) - 1 : -1]
                .log_softmax(-1)
            )
        expected = scores[range(len(tokens)), tokens]
        assert tokens and choice.logprobs.token_logprobs == pytest.approx(
            expected.tolist(), abs=self.tolerance
        )
        assert not is_greedy or (scores.amax(-1) - expected).max() <= self.tolerance
        return (scores > expected[:, None] + self.tolerance).sum(-1).tolist()


def prompt_of(length):
    return random.Random(length).choices(range(128), k=length)


@contextlib.contextmanager
def started(folder, kind, *options, provider=EMULATOR, dtype="float32", tolerance=2e-3):
    from serving import tiny

    reference, log = tiny.save(kind, folder / "model"), folder / "server.log"
    options = [*OPTIONS, "--dtype", dtype, *options]
    variables = {"VLLM_CACHE_ROOT": folder, "TRITON_F32_DEFAULT": "ieee"}  # Triton would multiply in TF32.
    with serving(under(provider), folder / "model", options, log, **variables) as client:
        yield Server(client, reference, tolerance, log)


@pytest.fixture(scope="module", params=map("-".join, itertools.product(("dense", "moe"), MACHINES)))
def server(request, tmp_path_factory):
    kind, provider, cards = request.param.split("-")
    with started(tmp_path_factory.mktemp(kind), kind, "-tp", cards, provider=provider) as running:
        yield running


def test_it_compiles_and_captures_graphs(server):
    said = server.log.read_text()
    assert "Dynamo bytecode transform time" in said and "Graph capturing finished" in said


def test_more_requests_than_fit_a_step_give_the_references_tokens(server):
    prompts = list(map(prompt_of, (3, 45, 9, 1, 20)))
    for prompt, choice in zip(prompts, server.complete(prompts).choices, strict=True):
        server.check(prompt, choice)


def test_a_cached_prefix_is_used(server):
    server.complete(prompt_of(33), 1)
    answer = server.complete(prompt := prompt_of(33) + prompt_of(2), 2)
    assert answer.usage.prompt_tokens_details.cached_tokens == 32
    server.check(prompt, answer.choices[0])


def test_sampling_follows_the_seed_and_the_filter(server):
    prompt, options = prompt_of(4), {"temperature": 2, "extra_body": {"top_k": 5}}
    first, again, other = (server.complete(prompt, seed=seed, **options).choices[0] for seed in (1, 1, 2))
    assert first.text == again.text != other.text
    assert 0 < max(rank for each in (first, other) for rank in server.check(prompt, each, False)) < 5


def test_a_penalty_prevents_repetition(server):
    prompt = prompt_of(5)
    options = {"logit_bias": {str(prompt[0]): 30}, "extra_body": {"repetition_penalty": 1000}}
    assert server.complete(prompt, 1, **options).choices[0].text.split() != [str(prompt[0])]
    del options["extra_body"]
    assert server.complete(prompt, 1, **options).choices[0].text.split() == [str(prompt[0])]


def test_a_stream_gives_the_same_tokens(server):
    pieces = [each.choices[0].text for each in server.complete(prompt_of(6), 3, stream=True)]
    assert len(pieces) > 1 and "".join(pieces) == server.complete(prompt_of(6), 3).choices[0].text


@pytest.mark.parametrize("name", [name for name, case in FURTHER.items() if EMULATOR in case.emulators])
def test_further_models_and_options(name, tmp_path):
    model, options, dtype, tolerance, _ = FURTHER[name]
    with started(tmp_path, model, *options.split(), dtype=dtype, tolerance=tolerance) as server:
        server.check(prompt_of(40), server.complete(prompt_of(40)).choices[0])


def test_drafts_are_checked_by_the_model(tmp_path):
    config = '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1}'
    with started(tmp_path, "dense", "--speculative-config", config) as server:
        prompt = list(range(110))  # Most words that follow are in it, and so start a draft.
        server.check(prompt, server.complete(prompt, 8).choices[0])
        metrics = server.client.get(str(server.client.base_url.join("/metrics")), cast_to=str)
        assert float(re.search(r"(?m)^vllm:spec_decode_num_drafts_total\S* (.*)", metrics)[1]) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--attention-backend", "FLASHINFER"], "choose TRITON_ATTN"),
        (["--quantization", "bitsandbytes"], "unquantized, GPTQ or AWQ"),
    ],
)
def test_what_needs_nvidias_kernels_is_refused_at_start_up(options, message, tmp_path):
    with pytest.raises(RuntimeError, match=message), started(tmp_path, "dense", *options):
        pass
