"""On the NVIDIA emulator, vLLM serves a trained model with its defaults, as transformers does on CUDA."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from serving.server import NAME, serving, under
from support import EMULATOR

pytestmark = [
    pytest.mark.serving,
    pytest.mark.timeout(900),
    pytest.mark.skipif(EMULATOR != "nvidia", reason="Triton's interpreter would take hours"),
]

# A name on the hub, or a folder.
MODEL = os.environ.get("SERVED_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
QUESTIONS = [
    form.format(topic)
    for form in (
        "What is {}?",
        "Write a poem about {}.",
        "Explain {} to a child.",
        "List five facts about {0}. " * 20,
    )
    for topic in ("gravity", "a compiler", "the Nile", "chess", "bread", "a prime number", "jazz", "the Moon")
]


def test_each_greedy_token_is_among_the_references_top_five(tmp_path):
    from transformers import AutoModelForCausalLM

    # It leaves room for the reference.
    options = ["--gpu-memory-utilization", 0.2]
    with serving(under("nvidia"), MODEL, options, tmp_path / "server.log") as client:

        def ask(question):
            messages = [{"role": "user", "content": question}]
            return client.chat.completions.create(
                model=NAME,
                messages=messages,
                temperature=0,
                max_tokens=64,
                extra_body={"return_token_ids": True},
            )

        with ThreadPoolExecutor(len(QUESTIONS)) as pool:
            answers = list(pool.map(ask, QUESTIONS))
    said = (tmp_path / "server.log").read_text()
    assert "Compiling a graph for" in said and "Graph capturing finished" in said and "no Triton" not in said

    reference, ranks = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).cuda(), []
    assert "musa" not in repr(reference.device), "run this file in a process of its own"
    for answer in answers:
        prompt, tokens = answer.prompt_token_ids, answer.choices[0].token_ids
        with torch.no_grad():
            scores = reference(torch.tensor([prompt + tokens]).cuda()).logits[0, len(prompt) - 1 : -1]
        ranks += (scores > scores[range(len(tokens)), tokens][:, None]).sum(-1).tolist()
    print(f"{ranks.count(0)} of {len(ranks)} tokens are the reference's first; worst place {max(ranks) + 1}")
    print(answers[0].choices[0].message.content)
    assert len(ranks) > 10 * len(QUESTIONS) and max(ranks) < 5
