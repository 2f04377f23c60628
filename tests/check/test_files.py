"""Requirements, scripts and notebooks, and every kind of file as people save it."""

import json
import textwrap

import pytest

REQUIREMENTS = """\
# 依赖
--extra-index-url https://example.org/whl/cu121
numpy>=1.24  # cupy is optional
CuPy_CUDA12x[all] >=13 ; sys_platform == "linux"
tensorrt ; sys_platform == "win32"
xformers==0.0.28 \\
    --hash=sha256:00
torch==2.9.1+cu128
-e git+https://example.org/NVIDIA/apex.git@main#egg=apex
https://example.org/torch_scatter-2.1.2%2Bpt21cu121-cp310-cp310-linux_x86_64.whl
nvidia-cublas-cu12==12.1.3.1
flash-attn>=2
-e .
"""
SCRIPT = """\
#!/bin/bash
# 训练; it's not `pip install cupy`
CUDA_TAG=cu121
export NCCL_ALGO=Ring NCCL_DEBUG=INFO
echo "pip install cupy
  is not run"
cat <<EOF
pip install tensorrt, isn't it
EOF
cd /tmp && python -m pip install -q --no-binary apex \\
    "xformers>=0.0.20; sys_platform == 'linux'" > log 2>&1
if [ -n "$FAST" ]; then
    pip3 install cupy-cuda12x
fi
conda install -y -c nvidia pytorch=1.13
NCCL_PROTO=LL nsys profile python train.py
"""
PYPROJECT = """\
# 项目
[project]
name = "net"
keywords = ["tensorrt"]
dependencies = [
    "numpy",
    "tensorrt>=10",
]
[project.optional-dependencies]
fast = ["tensorrt>=10"]
[tool.poetry.dependencies]
xformers = { version = "*", optional = true }
torch = "2.1.0"
"""
SETUP_CFG = """\
# 项目
[options]
install_requires =
    numpy
    cupy-cuda12x; python_version >= "3.8"
[options.extras_require]
fast = xformers
"""
SETUP_PY = """\
# 项目
BASE = ["numpy", "pycuda"]
setup(install_requires=BASE + read("more.txt"),
      extras_require={"apex": ["xformers"]})
"""
CONDA = """\
# 环境
dependencies:
  - python=3.10
  - pytorch=2.9=py3.10_cuda12.8_cudnn9_0
  - nvidia::cuda-toolkit=12.4
  - pip:
      - numpy
      - cupy-cuda12x
"""
PYTHON = """\
# 训练
NAME = "模型"
import cupy
"""
SAMPLES = {
    "requirements.txt": (
        REQUIREMENTS,
        "2 warning, 4 error, 6 error, 8 error, 9 error, 10 error, 11 warning, 12 note",
    ),
    "run.sh": (SCRIPT, "4 warning, 10 error, 13 warning, 15 error, 16 warning, 16 warning"),
    "pyproject.toml": (PYPROJECT, "7 error, 10 warning, 12 warning, 13 error"),
    "setup.cfg": (SETUP_CFG, "5 error, 7 warning"),
    "setup.py": (SETUP_PY, "2 error, 4 warning"),
    "environment.yml": (CONDA, "4 error, 5 warning, 8 error"),
    "train.py": (PYTHON, "3 error"),
}
FORMS = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "GBK": lambda text: text.replace("# ", "# coding: gbk ", 1).encode("gbk"),
}


def lines_of(result):
    return ", ".join("{line} {severity}".format_map(each) for each in result.report["findings"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_as_people_save_it(check, name, form):
    text, expected = SAMPLES[name]
    assert lines_of(check({name: FORMS[form](text)})) == expected


def test_requirements_from_powershell(check):
    assert (
        lines_of(check({"requirements.txt": REQUIREMENTS.encode("utf-16")})) == SAMPLES["requirements.txt"][1]
    )


@pytest.mark.parametrize(
    ("name", "data", "line", "cause"),
    [
        ("bad.py", b"x = 1\nprint 'old'\n", 2, "cannot parse"),
        ("bad.py", PYTHON.encode("gbk"), 2, "utf-8"),
        ("bad.py", PYTHON.encode("utf-16"), 1, "save it as UTF-8"),
        ("bad.py", b"# coding: klingon\n", 1, "unknown encoding"),
        ("bad.py", b"x = " + b"-" * 100_000 + b"1", 1, "cannot parse"),
        ("bad.ipynb", b'{\n"cells": [,]}', 2, "not JSON"),
        ("bad.ipynb", b'{"worksheets": []}', 1, "format 4"),
        ("bad.ipynb", b'{"cells": [{"cell_type": "code", "source": 1}]}', 1, "format 4"),
        ("pyproject.toml", b"[project]\nname = \n", 2, "not TOML"),
        ("setup.cfg", b"name = x\n", 1, "no section headers"),
        ("environment.yml", b"name: x\ndependencies: [a}\n", 2, "not YAML"),
        ("bad.so", b"\x7fELF\x02\x01", 1, "damaged"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_that_does_not_parse_is_a_finding_and_the_rest_is_checked(check, name, data, line, cause):
    result = check({name: data, "z.py": "import cupy"})
    assert result.found == [f"{name}:{line} error unreadable", "z.py:1 error nvidia-import"]
    assert cause in result.text


def test_a_file_over_the_limit_is_named_and_not_read(check):
    result = check({"installer.sh": b"pip install cupy\n" + bytes(1 << 20)})
    assert result.found == ["installer.sh:1 warning unreadable"] and "limit of 1 MiB" in result.text


def test_a_bad_line_of_requirements_is_named_and_the_rest_is_checked(check):
    result = check({"requirements.txt": "numpy 1.24 or so\n-r absent.txt\ncupy"})
    assert lines_of(result) == "1 warning, 2 warning, 3 error"
    assert "numpy 1.24" in result.text and "absent.txt" in result.text


def test_lists_that_are_installed_on_request(check):
    names = ["requirements-dev.txt", "requirements/export.txt", "docs/requirements.txt", "lists/gpu.txt"]
    files = {**dict.fromkeys(names, "tensorrt\n-r ../requirements.txt"), "requirements.txt": "numpy"}
    files["requirements-dev.txt"] = "tensorrt"
    assert check(files).severities == ["warning"] * 3
    included = check({"requirements.txt": "-r lists/gpu.txt\n--requirement=requirements-dev.txt"})
    errors = [each.partition(":")[0] for each in included.found if "error" in each]
    assert errors == ["lists/gpu.txt", "requirements-dev.txt"]


@pytest.mark.parametrize(
    ("wanted", "flags", "verdict"),
    [
        ("torch>=2.0", [], "runs"),
        ("torch==2.9.1", [], "runs"),
        ("torch>=1.8,<2.5", [], "needs changes"),
        ("torch==2.9.1", ["--torch-musa", "2.9.1.post1"], "runs"),
        ("torch>=2.10", ["--torch-musa", "2.9.1"], "needs changes"),
    ],
)
def test_the_required_torch_must_be_one_that_can_be_used(check, wanted, flags, verdict):
    assert check({"requirements.txt": wanted}, *flags).verdict == verdict


CELLS = [
    """
    %load_ext autoreload
    !pip install -q xformers \\
        numpy
    %env NCCL_ALGO=Ring
    import torch.cuda as c
    files = !ls "it's
    c.synchronize?
    """,
    """
    %%time
    rest = (7
        % 2)
    text = '''
    !pip install cupy
    '''
    for _ in range(2):
        %time c.host_memory_stats()
    await run()
    """,
    "%%bash\nexport NCCL_PROTO=LL",
    "%%html\n<p>import cupy</p>",
    "not Python at all",
    "import tensorrt",
]


def notebook(join):
    cells = [{"cell_type": "markdown", "metadata": {"source": "web"}, "source": ["import cupy 模型"]}]
    for cell in CELLS:
        source = join(textwrap.dedent(cell).strip().splitlines(keepends=True))
        cells.append({"cell_type": "code", "outputs": [], "source": source})
    return {"cells": cells, "metadata": {}, "nbformat": 4}


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(notebook(list), indent=1, ensure_ascii=False).encode(),
        json.dumps(notebook(list), indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(notebook("".join)).encode(),
        json.dumps(notebook(lambda lines: "".join(lines).replace("\n", "\r\n")), indent=2).encode(),
    ],
    ids=["Jupyter", "Windows", "one line", "strings"],
)
def test_a_notebook_with_magics(check, saved):
    findings = check({"a.ipynb": saved}).report["findings"]
    expected = {
        "(cell 2, line 2)": ("nvidia-requirement", "xformers"),
        "(cell 2, line 4)": ("no-twin", "NCCL_ALGO"),
        "(cell 3, line 8)": ("refused", "host_memory_stats"),
        "(cell 4, line 2)": ("no-twin", "NCCL_PROTO"),
        "(cell 6, line 1)": ("unreadable", "not Python"),
        "(cell 7, line 1)": ("nvidia-import", "tensorrt"),
    }
    assert len(findings) == len(expected)
    for each in findings:
        kind, word = expected[each["message"][-16:]]
        assert each["kind"] == kind and word.encode() in saved.splitlines()[each["line"] - 1]


def test_commands_without_a_suffix_are_known_by_their_first_line(check):
    files = {
        "bin/a": "#!/usr/bin/env python3\nimport cupy",
        "bin/b": "#!/bin/sh\npip install cupy",
        "LICENSE": "x y",
    }
    assert check(files).found == ["bin/a:2 error nvidia-import", "bin/b:2 error nvidia-requirement"]


def test_environments_and_copies_are_skipped_and_named(check, tmp_path):
    (tmp_path / "far.py").write_text("import cupy")
    (tmp_path / "project/far.py").symlink_to("../far.py")
    copies = [".ipynb_checkpoints/a.py", "build/lib/a.py", "env/lib/a.py", "env/a.h", "env/pyvenv.cfg"]
    result = check({**dict.fromkeys(copies, b"import cupy\0"), "._a.py": b"\0", "a.py": ""})
    assert (result.found, result.report["files"]) == ([], 1)
    skipped = sorted(each["path"] for each in result.report["skipped"])
    assert skipped == [".ipynb_checkpoints", "build/lib", "env", "far.py"]
