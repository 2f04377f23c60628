from support import run


def test_a_program_may_end_right_after_a_backward_pass():
    code = """
        import os, pathlib, torch
        class Own(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x + 1)
            backward = staticmethod(lambda context, gradient: gradient.histogram(2).hist)
        x = torch.ones(2, device="cuda", requires_grad=True)
        Own.apply(x).sum().backward()
        # As on a busy machine, autograd's threads run only while nothing else can.
        core = {min(os.sched_getaffinity(0))}
        for thread in pathlib.Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), core)
            if (thread / "comm").read_text().startswith("pt_autograd"):
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
        Own.apply(x).sum().backward()
    """
    assert "terminate" not in run(code).stderr
