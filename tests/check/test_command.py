"""The command's outputs, and what it finds in an environment."""

import functools
import importlib.metadata
import json
import re
import subprocess
import sys

import pytest
from support import ROOT, cli, python

from musabridge.cli import main
from musabridge.core import nvidia_packages, twins


@pytest.mark.parametrize(
    ("files", "status", "ending"),
    [
        ({"a.py": "import torch"}, 0, "Verdict: runs.\n"),
        (
            {"a.py": "import torch\ntorch.svd(x)"},
            0,
            "Verdict: runs slowly, where it reaches these:\n"
            "  1. torch.svd copies GPU tensors to the host and computes there. (a.py:2)\n"
            "     Keep it out of the inner loop. `musabridge run --report` shows what it costs.\n",
        ),
        (
            {"a.py": "import torch, xformers\ntorch.svd(x)", "b.py": "import xformers"},
            1,
            "Verdict: needs these changes:\n"
            "  1. xformers runs only on NVIDIA's cards. (a.py:1 and 1 more)\n"
            "     Call torch.nn.functional.scaled_dot_product_attention.\n",
        ),
        ({"notes.md": ""}, 0, "No verdict: there is no file here that can be checked.\n"),
    ],
)
def test_the_text_ends_with_a_verdict(write, capsys, files, status, ending):
    write(files)
    assert main(["check", "."]) == status
    assert capsys.readouterr().out.endswith(ending)


def test_sarif(write, capsys):
    write({"my net/训练.py": "x = 1\nimport cupy", "k.cu": "cudaMallocFromTheFuture(&p);"})
    assert main(["check", "--sarif", "."]) == 1
    log = json.loads(capsys.readouterr().out)
    (run,) = log["runs"]
    places = [each["locations"][0]["physicalLocation"] for each in run["results"]]
    assert [(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in places] == [
        ("k.cu", 1),
        ("my%20net/%E8%AE%AD%E7%BB%83.py", 2),
    ]
    rules = [each["id"] for each in run["tool"]["driver"]["rules"]]
    assert [(rules[each["ruleIndex"]], each["ruleId"], each["level"]) for each in run["results"]] == [
        ("unknown-name", "unknown-name", "warning"),
        ("nvidia-import", "nvidia-import", "error"),
    ]
    assert (log["version"], run["properties"]["verdict"]) == ("2.1.0", "needs changes")


def test_the_card_chooses_the_architecture_of_cpp(check):
    files = {"k.cu": "wmma::mma_sync(d, a, b, c);"}
    assert [check(files, "--card", card).status for card in ("S4000", "S5000")] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "Nothing was named"), ([".", "--torch-musa", "new"], "'new'")]
)
def test_bad_arguments_are_explained(write, capsys, arguments, cause):
    assert main(["check", *arguments]) == 2 and cause in capsys.readouterr().err


def test_it_needs_no_torch(write):
    write({"a.py": "import torch, cupy\ntorch.svd(x)"})
    code = (
        "import sys; from musabridge.cli import main; main(['check', '.']); sys.exit('torch' in sys.modules)"
    )
    assert "cupy" in python(code).stdout


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Libraries by what they were linked with or hold."""
    folder = tmp_path_factory.mktemp("libraries")
    fatbin = '.section .nv_fatbin,"a"\n.byte 1\n'

    def build(name, text="", *needs):
        command = ["g++", "-shared", "-nostdlib", "-Wl,--no-as-needed", f"-Wl,-soname,{name}", "-o", name]
        (folder / "code.s").write_text(text)
        subprocess.run([*command, "code.s", *needs], cwd=folder, check=True)
        return (folder / name).read_bytes()

    build("libcudart.so.12"), build("libmusart.so")
    return {
        "linked": build("a.so", "", "libcudart.so.12"),
        "static": build("b.so", fatbin),
        "plain": build("c.so"),
        "musa": build("d.so", fatbin, "libmusart.so"),
    }


def test_libraries_in_the_project(check, libraries):
    result = check({f"net/{name}.cpython-311.so": data for name, data in libraries.items()})
    assert result.found == [
        f"net/{name}.cpython-311.so:1 error nvidia-binary" for name in ("linked", "static")
    ]
    assert "needs libcudart.so.12" in result.text


def distribution(name, version="1.0", library=None, is_recorded=True):
    module = name.replace("-", "_")
    info = f"../site/{module}-{version}.dist-info"
    files = {f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n", f"{info}/top_level.txt": module}
    files[f"../site/{module}/__init__.py"] = "raise SystemExit('It was imported.')"
    files |= {f"../site/{module}/_C.so": library} if library else {}
    return files | ({f"{info}/RECORD": f"{module}/_C.so,,\n"} if is_recorded else {})


def test_the_environment(write, check, libraries, monkeypatch, tmp_path):
    write(
        {"train.py": "import scatter, plain"}
        | distribution("scatter", library=libraries["linked"])
        | distribution("cluster", library=libraries["static"], is_recorded=False)
        | distribution("plain", library=libraries["plain"])
        | distribution("deep-gemm", library=libraries["musa"])
        | distribution("labelled", "2.1+pt21cu121")
        | distribution("cupy-cuda12x")
        | distribution("nvidia-cublas-cu12")
    )
    # Only these count as installed.
    installed = functools.partial(importlib.metadata.distributions, path=[str(tmp_path / "site")])
    monkeypatch.setattr(importlib.metadata, "distributions", installed)
    for name in twins.without_twin():
        monkeypatch.delenv(name.partition("=")[0], raising=False)
    monkeypatch.setenv("NCCL_ALGO", "Ring")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")

    def found(path):
        findings = check({}, "--env", path=path).report["findings"]
        return {each["message"].split()[0]: each["severity"] for each in findings}

    others = ("cluster", "labelled", "cupy-cuda12x")
    always = {"scatter": "error", "nvidia-cublas-cu12": "note", "NCCL_ALGO": "warning"}
    assert found(None) == always | dict.fromkeys(others, "error")
    assert found(".") == always | dict.fromkeys(others, "warning")


def test_on_the_machine_with_the_card_what_is_installed_counts(write, libraries, tmp_path):
    script = "import torch, deep_gemm, flash_mla\ntorch.cuda.current_blas_handle()\ntorch.compile(f)"
    write(
        {"train.py": script}
        | distribution("torch-musa", "2.9.1+abc123")
        | distribution("deep-gemm", library=libraries["musa"])
        | distribution("flash-mla", library=libraries["linked"])
        | {"../site/triton.py": ""}  # It hides any that is installed, and has no backends.
    )
    path = ":".join([str(tmp_path / "site"), *filter(None, sys.path)])
    report = json.loads(cli("check", "--json", ".", status=1, PYTHONPATH=path).stdout)
    assert report["provider"] == "torch_musa 2.9.1"
    assert [each["message"].split()[0] for each in report["findings"]] == ["flash_mla", "torch.compile"]


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("nvidia_cudnn_frontend", "cuDNN's frontend"),
        ("nvidia-cudnn-cu12", "the CUDA toolkit"),
        ("NVIDIA.ML.py", "pynvml"),
        ("nvidia-modelopt", None),
        ("onnxruntime", None),
    ],
)
def test_a_distribution_is_known_by_its_pattern(name, package):
    found = nvidia_packages.for_distribution(name)
    assert (found and found.name) == package


def test_the_manuals_example_is_what_the_command_prints(write, capsys):
    script, printed = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/check.md").read_text(), re.DOTALL)[1:3]
    write({"train.py": script})
    assert main(["check", "."]) == 1 and capsys.readouterr().out == printed
