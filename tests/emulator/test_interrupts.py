"""Ctrl-C. The work that these programs wait for would outlast the tests' timeout, so none needs a clock."""

import signal
import textwrap

import pytest
from support import cpu_emulator_only, run

pytestmark = cpu_emulator_only

PRELUDE = """
import os, signal, threading, time, torch

def press_soon():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

def occupy_for_a_day():
    torch.cuda._sleep(10**14)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would ignore it.
x = torch.ones(4, device="cuda")
"""


def run_after_prelude(code, **options):
    return run(PRELUDE + textwrap.dedent(code), **options)


def test_every_wait_ends_in_a_keyboard_interrupt():
    code = """
        def enqueue():
            while True:
                x.add_(1)

        def differentiate():
            while True:
                loss.backward(retain_graph=True)

        loss = x.clone().requires_grad_()
        for _ in range(50):
            loss = loss.sin()
        loss = loss.sum()
        torch.empty(1 << 24, device="cuda")  # For empty_cache to free.
        # First calls import modules, and Python may drop a Ctrl-C that comes during an import.
        x.unique(), loss.backward(retain_graph=True)
        torch.cuda.synchronize()
        occupy_for_a_day()
        stream, event = torch.cuda.current_stream(), torch.cuda.current_stream().record_event()
        waits = torch.cuda.synchronize, stream.synchronize, event.synchronize, x[0].item, x.cpu
        for wait in *waits, torch.cuda.empty_cache, lambda: x.unique(), enqueue, differentiate:
            try:
                press_soon()
                wait()
            except KeyboardInterrupt:
                print("caught")
        press_soon()
        x.tolist()
    """
    done = run_after_prelude(code, status=-signal.SIGINT)
    assert done.stdout == "caught\n" * 9 and done.stderr.endswith("KeyboardInterrupt\n")


def test_a_program_that_goes_on_loses_no_work():
    code = """
        pinned = torch.full((4,), 5.0).pin_memory()
        for wait in x.cpu, torch.cuda.synchronize, lambda: x.copy_(pinned):
            x.fill_(4)
            pinned.fill_(5)
            torch.cuda._sleep(10**9)
            x.add_(1)
            try:
                press_soon()
                wait()
                time.sleep(60)
            except KeyboardInterrupt:
                pinned.zero_()
                print(x.tolist())

        signal.signal(signal.SIGINT, lambda *_: print("handled"))
        torch.cuda._sleep(10**9)
        press_soon()
        print(x.add_(1).tolist())
    """
    assert run_after_prelude(code).stdout == f"{[5.0] * 4}\n" * 3 + f"handled\n{[6.0] * 4}\n"


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise ValueError", 1), ("press_soon(); x.cpu()", -signal.SIGINT)],
    ids=["exception", "interrupt"],
)
def test_exit_does_not_wait_for_a_long_kernel(ending, status):
    code = f"""
        torch.set_num_threads(1)
        image = torch.ones(1, 1, 3000, 3000, device="cuda")
        torch.cuda.synchronize()
        x[x.long()]  # Its check of the indices would be read at a normal exit.
        torch.nn.functional.max_pool2d(image, 1500, stride=1)  # Five million million comparisons.
        time.sleep(0.2)
        print("unflushed")
        {ending}
    """
    assert run_after_prelude(code, status=status).stdout == "unflushed\n"
