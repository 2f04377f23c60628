"""The manual's links, translations and quoted messages, and the commands of its first pages."""

import re
import shlex
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from support import ROOT, cli, cpu_emulator_only, environment, python

README, GETTING_STARTED = FIRST_PAGES = ROOT / "README.md", ROOT / "docs" / "getting-started.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(read(page)) if kind == language]


def prose(page):
    return BLOCK.sub("", read(page))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [command for line in lines if (command := line.partition("#")[0].strip())]


def sessions(page):
    """Each command after a prompt, and the lines that the page says it prints."""
    runs = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    return [(command, printed) for command, *printed in map(str.splitlines, runs)]


@each_of(PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in DOCS if f"docs/{page.name}" not in read(README)] == []


@each_of(FIRST_PAGES)
def test_a_translation_has_the_same_commands_and_figures(page):
    def facts(page):
        code = [(kind, re.sub(r" *#.*", "", code)) for kind, code in BLOCK.findall(read(page))]
        text = prose(page).partition("\n## Manual\n")[0].partition("\n## 手册\n")[0]
        return code, set(re.findall(r"`.+?`", text)), sorted(re.findall(r"\d+(?:[.,]\d+)*", text))

    assert facts(page.with_suffix(".zh-CN.md")) == facts(page)


@each_of(PAGES)
def test_make_has_each_target_that_a_page_names(page):
    targets = re.search(r"^\.PHONY:(.*)", read(ROOT / "Makefile"), re.MULTILINE)[1].split()
    named = [*commands(page), *re.findall(r"`(.+?)`", prose(page))]
    assert {each.split()[1] for each in named if each.startswith("make ")} <= set(targets)


def test_the_source_has_each_message_that_troubleshooting_quotes():
    files = (path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".cpp", ".h"))
    source = re.sub(r'"\s+f?"', "", "".join(map(read, files)))  # Joins a literal that spans lines.
    rows = re.findall(r"^\| (?!Message )(.*?) \|", read(ROOT / "docs" / "troubleshooting.md"), re.MULTILINE)
    patterns = {row: ".{1,60}".join(map(re.escape, row.strip("`").split("…"))) for row in rows}
    assert rows and [row for row, pattern in patterns.items() if not re.search(pattern, source)] == []


@each_of(FIRST_PAGES)
def test_every_command_stands_in_a_block_that_is_run(page):
    """The tests below run these three kinds of block. The text around them may only repeat a command."""
    assert {kind for kind, _ in BLOCK.findall(read(page))} <= {"sh", "console", "python"}
    assert not re.search(r"^(?: {4}|\t|~~~)", prose(page), re.MULTILINE)
    shown = [*commands(page), *(command for command, _ in sessions(page))]
    mentioned = re.findall(r"`((?:musabridge|make|pip|python3?|pytest|torchrun|uv) [^`]+)`", prose(page))
    assert [each for each in mentioned if not any(command.startswith(each) for command in shown)] == []


@cpu_emulator_only
@pytest.mark.usefixtures("musa")
@pytest.mark.parametrize(("command", "printed"), [each for page in FIRST_PAGES for each in sessions(page)])
def test_a_command_prints_what_the_page_shows(command, printed, monkeypatch):
    monkeypatch.chdir(ROOT)
    program, *arguments = shlex.split(command)
    done = cli(*arguments)
    notices = [line for line in printed if line.startswith("musabridge: ")]
    assert program == "musabridge" and [*notices, *done.stdout.splitlines()] == printed
    assert set(notices) <= set(done.stderr.splitlines())  # With an empty cache there are more.


def test_the_readmes_script_is_the_one_that_its_command_runs():
    assert blocks(README, "python") == [read(ROOT / command.split()[-1]) for command, _ in sessions(README)]


@cpu_emulator_only
@pytest.mark.parametrize("code", blocks(GETTING_STARTED, "python"), ids=lambda code: code.split()[1])
def test_a_program_that_activates_itself_finds_a_gpu(code):
    assert python(code, MUSABRIDGE_EMULATE="cpu").stdout == "True\n"


@pytest.mark.manual
@pytest.mark.timeout(3600)
@each_of(FIRST_PAGES)
def test_the_commands_work_as_written(page, tmp_path):
    """In order, in a copy of the tree and a new environment. That borrows torch, to save its download."""
    clone, home = tmp_path / "clone", tmp_path / "venv"
    shutil.copytree(
        ROOT, clone, ignore=lambda folder, _: [".git", ".venv", "build"] if Path(folder) == ROOT else []
    )
    venv.create(home, with_pip=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    variables = environment(PYTHONPATH="")
    variables["PATH"] = f"{home / 'bin'}:{variables['PATH']}"
    for command in commands(page):
        if not command.startswith("make "):  # A target is its own check.
            subprocess.run(command, shell=True, cwd=clone, env=variables, check=True)
    assert (home / "bin" / "musabridge").is_file()
