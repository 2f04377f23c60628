"""vLLM on the NVIDIA emulator, beside the same vLLM on plain CUDA. Exits 1 if the target is missed.

    served_tokens.py CUDA_VLLM ...

The arguments are the command of an ordinary vLLM, such as `other/bin/vllm`. This environment has the one of
`musabridge install`. Both serve a Llama of 1.2 B parameters with random weights, with Triton's attention and
without FlashInfer's sampler, and take turns on the GPU.
"""

import asyncio
import contextlib
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
import transformers

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving.server import NAME, serving, under
from serving.tiny import save_tokenizer

TARGET, ROUNDS, WORDS = 0.90, 15, 128256
# Requests at once, and the tokens of each one's prompt and answer.
LOADS = {"64 requests": (64, 512, 128), "1 request": (1, 512, 128)}
OPTIONS = """
    --load-format dummy --dtype bfloat16 --attention-backend TRITON_ATTN --max-model-len 1024
    --max-num-seqs 64 --kv-cache-memory-bytes 8G --gpu-memory-utilization 0.3
""".split()


def save_model(folder: str) -> None:
    shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(vocab_size=WORDS, tie_word_embeddings=True, **shape, **heads)
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(folder)
    save_tokenizer(folder, WORDS)


async def first_token_seconds(client: Any, prompt: list[int], tokens: int) -> float:
    start, first = time.perf_counter(), None
    options = {"temperature": 0, "extra_body": {"ignore_eos": True}, "stream": True}
    answer = client.completions.with_streaming_response.create
    # As lines: making an object of each token would take longer than the server does.
    async with answer(model=NAME, prompt=prompt, max_tokens=tokens, **options) as response:
        async for line in response.iter_lines():
            assert '"error"' not in line, line
            first = first or time.perf_counter() - start
    assert first
    return first


async def measure(url: Any, seed: str, requests: int, length: int, tokens: int) -> tuple[float, float]:
    """Tokens per second, and the median time to the first. New prompts each time, so that none is cached."""
    draw = random.Random(seed)
    prompts = [draw.choices(range(WORDS), k=length) for _ in range(requests)]
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        start = time.perf_counter()
        firsts = await asyncio.gather(*(first_token_seconds(client, each, tokens) for each in prompts))
        return requests * tokens / (time.perf_counter() - start), statistics.median(firsts)


def main(baseline: list[str]) -> int:
    is_missed = False
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        save_model(folder)

        def start(side: str, command: list[str]) -> Any:
            variables = {"VLLM_CACHE_ROOT": f"{folder}/{side}", "VLLM_USE_FLASHINFER_SAMPLER": 0}
            return stack.enter_context(serving(command, folder, OPTIONS, f"{folder}/{side}.log", **variables))

        with ThreadPoolExecutor() as pool:
            urls = [each.base_url for each in pool.map(start, ("cuda", "musa"), (baseline, under("nvidia")))]
        for name, load in LOADS.items():
            rounds = [
                [asyncio.run(measure(url, f"{name} {index}", *load)) for url in urls]
                for index in range(1 + ROUNDS)
            ]
            (cuda, cuda_first), (musa, musa_first) = (
                map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds[1:], strict=True)
            )
            print(
                f"{name}: {musa:.0f} tokens/s, {musa / cuda:.3f} of CUDA's {cuda:.0f} (target {TARGET}); "
                f"first token in {musa_first * 1e3:.1f} ms, CUDA's in {cuda_first * 1e3:.1f} ms"
            )
            is_missed |= musa < TARGET * cuda
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
