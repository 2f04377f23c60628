"""The vLLM of `musabridge install` serves tiny models on the CPU emulator, as transformers computes them."""

import random

import pytest
import torch
from serving.server import NAME, serving, under

pytestmark = [pytest.mark.serving, pytest.mark.timeout(1800)]

# A step takes 32 tokens, so longer prompts are prefilled in chunks.
OPTIONS = """
    --max-model-len 128 --max-num-batched-tokens 32 --max-num-seqs 4 --cudagraph-capture-sizes 1 4
    --kv-cache-memory-bytes 8M --enable-prompt-tokens-details
""".split()
# The model, its dtype, the provider and the number of cards.
SERVERS = [
    *(
        (kind, "float32", provider, cards)
        for kind in ("dense", "moe")
        for provider in ("cpu", "torch_musa")
        for cards in (1, 2)
    ),
    ("mla", "bfloat16", "cpu", 1),
]
TOLERANCES = {"float32": 2e-3, "bfloat16": 0.15}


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


@pytest.fixture(scope="module", params=SERVERS, ids=lambda row: "-".join(map(str, row)))
def server(request, tmp_path_factory):
    from serving import tiny

    kind, dtype, provider, cards = request.param
    folder = tmp_path_factory.mktemp(kind)
    reference, log = tiny.save(kind, folder / "model"), folder / "server.log"
    options = [*OPTIONS, "--dtype", dtype, "--tensor-parallel-size", cards]
    with serving(under(provider), folder / "model", options, log, VLLM_CACHE_ROOT=folder) as client:
        yield Server(client, reference, TOLERANCES[dtype], log)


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
    prompt, options = prompt_of(4), {"temperature": 3, "extra_body": {"top_k": 5}}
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
