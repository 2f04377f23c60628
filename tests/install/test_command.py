"""`musabridge install`, as a user runs it. Those with the marker are run by `make lengthy`."""

import importlib.metadata
import shutil
import signal
import subprocess
import time

import pytest
from support import EMULATOR, ROOT, execute

slow = pytest.mark.lengthy
TORCH = importlib.metadata.version("torch")
MINOR = int(TORCH.split(".")[1])
RELEASE = TORCH.partition("+")[0]


def requirements(place, stem):
    return importlib.metadata.PathDistribution(place.packages / f"{stem}.dist-info").requires


def test_torch_stays_and_what_is_for_nvidia_is_left_out_at_any_depth(place, cuda_library):
    place.have("triton-musa", "3.2", files={"triton/__init__.py": "version = 'vendor'"})
    place.have("steady", "1")
    place.have("old", "1", files={"old/gone.py": ""})
    place.have("bystander", "1", "old<2")
    for name, version in [("torch", "99"), ("triton", "9"), ("steady", "2"), ("old", "2"), ("extra", "1")]:
        place.wheel(name, version)
    place.wheel("torchvision", f"0.{MINOR + 15}.0", f"torch=={RELEASE}")
    place.wheel("torchvision", "0.99.0", "torch==99")
    place.wheel("torchaudio", "2.99.0")
    place.wheel("torchaudio", f"2.{MINOR}.0")
    place.wheel("middle", "2", "torch==99")
    place.wheel("middle", "1", "torch>=2", "nvidia-cublas-cu12", "triton", "torchaudio", "closed", "steady")
    place.wheel("nvidia-cublas-cu12", "1", "only-for-cublas")
    place.wheel("closed", "1", "only-for-closed", files={"closed/k.so": cuda_library})
    place.wheel("only-for-closed", "1")
    place.wheel("ops", "1", files={"ops/k.so": cuda_library})
    place.sdist("ops", "1", "old>=2")
    place.wheel("app", "1", files={"app/k.so": cuda_library})
    needs = ["torch==99", "torchvision==0.99.0", "middle", "ops", "cupy-cuda12x", "extra; extra == 'more'"]
    place.sdist("app", "1", *needs, building=["torch==99"])

    output = place.install("app[more]")

    assert place.versions() == {
        "app": "1 from source",
        "ops": "1 from source",
        "middle": "1",
        "extra": "1",
        "old": "2",
        "steady": "1",
        "bystander": "1",
        "triton": "vendor",
        "triton_musa": "3.2",
        "torchvision": f"0.{MINOR + 15}.0",
        "torchaudio": f"2.{MINOR}.0",
    }
    assert not (place.packages / "old/gone.py").exists()
    assert not (place.packages / "old-1.dist-info").exists()
    for line in (
        "cupy-cuda12x, which app requires: it runs only on NVIDIA's cards. Use torch's tensors",
        "nvidia-cublas-cu12, which middle requires",
        "(closed/k.so needs libcudart.so.12)",
        f"app asks for torch==99; torch {TORCH} is kept",
        "the installed bystander asks for old<2, and gets 2",
    ):
        assert line in output
    assert requirements(place, "app-1") == ["torch", "torchvision", "middle", "ops", 'extra; extra == "more"']


BREAKS_ONCE = """
import os
open("compiled", "a").write("object ")
assert not os.environ.get("BREAK"), "the kernel does not compile"
shutil.copy("compiled", "app/objects")
"""


def test_a_failed_build_changes_nothing_and_the_next_run_goes_on(place):
    place.have("app", "0")
    place.wheel("needed", "1")
    project = place.project("app", "1", "needed", before=BREAKS_ONCE)
    before = place.contents(), place.contents(project)
    output = place.install(project, status=2, BREAK=1)
    assert "the kernel does not compile" in output and "install.log" in output
    assert (place.contents(), place.contents(project)) == before
    place.install(project)
    assert place.versions() == {"app": "1 from source", "needed": "1"}
    assert (place.packages / "app/objects").read_text() == "object object "
    assert place.contents(project) == before[1]


STOPS_WHILE_MOVING = """
import os, signal
from musabridge.install import undo
move, moves = undo.move, iter(range(100))
def stopping(path, to):
    move(path, to)
    if "site-packages/app/" in str(to):
        {}
undo.move = stopping
"""


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        ("os.killpg(0, signal.SIGKILL)", -signal.SIGKILL),
        pytest.param("os.kill(os.getpid(), signal.SIGTERM)", 130, marks=slow),
        pytest.param("raise OSError(28, 'No space left on device')", 2, marks=slow),
    ],
)
def test_a_stop_among_the_last_moves_is_taken_back(place, stop, status):
    place.have("app", "0", files={"app/older.py": "kept"})
    place.wheel("app", "1", "needed")
    place.wheel("needed", "1", files={"needed-1.data/scripts/tool": "#!python\n"})
    before = place.contents()
    place.install("app", status=status, prelude=STOPS_WHILE_MOVING.format(stop))
    assert place.contents() == before


@slow
def test_after_a_loss_of_power_the_next_run_takes_it_back(place):
    place.have("app", "0")
    place.wheel("app", "1")
    before = place.contents()
    kill_guard = "os.kill(int(open(f'/proc/self/task/{os.getpid()}/children').read()), 9); os._exit(9)"
    place.install("app", status=9, prelude=STOPS_WHILE_MOVING.format(kill_guard))
    assert place.contents() != before
    assert "took back" in place.install("app", "--dry-run")
    assert place.contents() == before


RECIPE = """
from musabridge.install import recipe
def compile_more(source, folder, progress):
    import os
    (folder / "more").write_text(os.path.basename(os.environ["CUDA_HOME"]) + (source / "mode").read_text())
    return {"app/more.txt": folder / "more"}
special = recipe.Recipe(
    tried=["1"], variables={"MODE": " empty"}, leave_out={"Heavy": "too heavy"}, add=["light"],
    extra_files=compile_more,
)
recipe.find = lambda name: special if name == "app" else recipe.PLAIN
"""
NOTES_MODE = "import os, tool; open('mode', 'w').write(os.environ['MODE'])"


def test_a_recipe(place):
    place.wheel("light", "1", "heavy")
    place.wheel("tool", "1")
    for version in "12":
        place.sdist("app", version, "heavy", before=NOTES_MODE, building=["tool", "heavy"])
    output = place.install("app", prelude=RECIPE)
    assert place.versions() == {"app": "1 from source", "light": "1"}
    assert "heavy, which app requires: too heavy" in output and "tried" not in output
    more = (place.packages / "app/more.txt").read_text()
    assert more.startswith("cuda-home-") and more.endswith(" empty")
    assert "app/more.txt,sha256=" in (place.packages / "app-1.dist-info/RECORD").read_text()


@slow
def test_a_version_that_was_not_tried_says_so_and_a_dry_run_builds_nothing(place):
    place.sdist("app", "2", "missing", before="raise SystemExit(1)")
    before = place.contents()
    output = place.install("app==2", "--dry-run", "--no-deps", prelude=RECIPE)
    assert "app 2 has not been tried; 1 has" in output and "app 2 (built from source)" in output
    assert place.contents() == before


@slow
def test_a_requirement_that_pins_another_torch_is_named(place):
    place.wheel("app", "1", "strict")
    place.wheel("strict", "1", "torch==1.0", "torchvision==0.2")
    place.wheel("torchvision", "0.2")
    place.wheel("torchvision", f"0.{MINOR + 15}.1")
    assert "strict asks for torch==1.0" in place.install("app")
    assert place.versions() == {"app": "1", "strict": "1", "torchvision": f"0.{MINOR + 15}.1"}


@slow
@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("torch", "never installs or replaces torch"),
        ("cupy-cuda12x", "runs only on NVIDIA's cards"),
        ("closed", "closed/k.so needs libcudart.so.12"),
        ("fetching", "gave a wheel for NVIDIA's cards"),
        ("nowhere", "cannot be met"),
        ("lonely", "nowhere"),
        ("lonely[mroe]", "no extra named mroe"),
        ("intruder", "a file of triton"),
        ("torchvision==0.2", "does not fit torch"),
        ("vllm", "vllm-musa is installed"),
    ],
)
def test_refusals(place, cuda_library, wanted, message):
    place.have("triton", "3")
    place.have("vllm-musa", "1")
    place.wheel("closed", "1", files={"closed/k.so": cuda_library})
    place.sdist("fetching", "1", before=f"open('fetching/k.so', 'wb').write({cuda_library!r})")
    place.wheel("lonely", "1", "nowhere")
    place.wheel("intruder", "1", files={"triton/__init__.py": ""})
    place.wheel("torchvision", "0.2")
    before = place.contents()
    output = place.install(wanted, status=2)
    assert message in output and "Remedy" in output
    assert place.contents() == before


@slow
def test_requirements_that_have_only_their_source(place):
    place.wheel("tool", "1")
    place.wheel("deep", "1")
    place.sdist("needy", "1", "deep", building=["tool", "torch==99"], imports="import tool")
    beside = place.project("beside", "1", imports="open('trace', 'w')")
    (constraints := place.root / "constraints.txt").write_text("torch==2.0.0a0+vendor")
    project = place.project("app", "1", "needy", "torch", f"beside @ {beside.as_uri()}")
    place.install(project, PIP_CONSTRAINT=constraints)
    assert place.versions() == {"deep": "1", **dict.fromkeys(["app", "needy", "beside"], "1 from source")}
    assert not (beside / "trace").exists()


@slow
def test_a_requirement_from_git(place):
    folder = place.project("lib", "1").rename(place.root / "lib")
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm a"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    place.install(place.project("app", "1", f"lib @ git+{folder.as_uri()}"))
    assert place.versions() == {"app": "1 from source", "lib": "1 from source"}


@slow
def test_an_interruption_stops_the_compilers(place):
    pid = place.root / "pid"
    before = f"import os; os.system('sleep 100 & echo $! > {pid}.new; mv {pid}.new {pid}; wait')"
    with place.start(place.project("app", "1", before=before)) as process:
        while not pid.exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 130
    state = subprocess.run(["cat", f"/proc/{int(pid.read_text())}/stat"], capture_output=True, text=True)
    assert state.returncode or ") Z " in state.stdout


@slow
def test_kernels_are_built_through_the_porter(place):
    project = shutil.copytree(ROOT / "examples/spirals", place.root / "spirals", ignore=lambda *_: ["build"])
    before = place.contents(project)
    place.install(project)
    assert place.contents(project) == before
    shutil.rmtree(place.work)
    code = "import torch, fused_norm as f; x = torch.full((1, 4), 3.0).cuda()"
    code += "; print(f.__file__, f.RMSNorm(4).cuda()(x))"
    shown = execute(
        [place.python, "-m", "musabridge", "run", "--emulate", EMULATOR, "python", "-c", code]
    ).stdout
    assert shown.startswith(str(place.packages)) and shown.count("1.0000") == 4
