import functools
import hashlib
import http.server
import io
import os
import tarfile
import threading
from pathlib import Path

import pytest

from musabridge import MusabridgeError
from musabridge.install import building, downloads, sources, wheels
from musabridge.install.index import Index
from musabridge.install.request import Request

DATA = bytes(range(256)) * 100
HASHES = {"sha256": hashlib.sha256(DATA).hexdigest()}


@pytest.fixture
def server(monkeypatch):
    """It cuts the first answer short."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.headers["Range"], self.headers["Authorization"]))
            start = int((self.headers["Range"] or "=0-").split("=")[1][:-1])
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(DATA) - start)
            self.end_headers()
            self.wfile.write(DATA[start:] if asked[1:] else DATA[:1000])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_a_download_goes_on_where_it_stopped_with_the_login_of_its_index(server, tmp_path):
    host, asked = server
    index = Index({}, f"http://me:p%40ss@{host}/simple", [], [], False)
    fetch = functools.partial(
        downloads.fetch, downloads.File(f"http://{host}/a%2Bb.whl", HASHES), tmp_path, index
    )
    with pytest.raises(MusabridgeError, match="closed early"):
        fetch()
    assert fetch() == tmp_path / "a+b.whl" and fetch().read_bytes() == DATA
    assert asked == [(None, "Basic bWU6cEBzcw=="), ("bytes=999-", "Basic bWU6cEBzcw==")]


def test_a_wrong_hash_is_refused_and_another_server_gets_no_login(server, tmp_path):
    host, asked = server
    asked.append("the first")
    index = Index({}, "http://me:secret@127.0.0.1:1/simple", [], [], False)
    with pytest.raises(MusabridgeError, match="sha256"):
        downloads.fetch(downloads.File(f"http://{host}/a.whl", {"sha256": "0"}), tmp_path, index)
    assert asked[1] == (None, None) and not list(tmp_path.iterdir())


def test_pips_settings_count(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = https://a.example/simple\nquiet = 1\n"
        f"extra-index-url =\n  https://b.example\n  {tmp_path}/missing\n"
        "[install]\nindex-url = https://c.example/simple\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", ".")
    monkeypatch.setenv("UV_INDEX", "https://d.example")
    index = Index.configured(None, ["https://e.example"], [], False)
    variables = index.uv_variables()
    assert variables["UV_INDEX_URL"] == "https://c.example/simple" and "UV_INDEX" not in variables
    assert variables["UV_EXTRA_INDEX_URL"] == "https://b.example https://e.example"
    assert f"--find-links={Path.cwd().as_uri()}" in index.uv_options()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("./nowhere", "does not exist"),
        (".", "neither pyproject.toml nor setup.py"),
        ("a.whl", "is a wheel"),
        ("a=1", "neither a requirement nor a path"),
        ("", "neither a requirement nor a path"),
        ("a; os_name == 'nt'", "marker"),
    ],
)
def test_a_bad_request(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.whl").touch()
    with pytest.raises(MusabridgeError, match=message):
        Request.parse(text)


def test_a_path_takes_extras(tmp_path):
    (tmp_path / "setup.py").touch()
    assert Request.parse(f"{tmp_path}[a, b]") == Request(tmp_path.resolve(), frozenset("ab"))


def test_a_copy_follows_its_folder_and_never_leads_back_to_it(tmp_path):
    project, work = tmp_path / "project", tmp_path / "work"
    for name in ("setup.py", "a.cu", "b.cu", "build/temp.linux/a.o", "build/rules.py", "v/pyvenv.cfg"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(name)
    for name, target in {"inner": "a.cu", "absolute": project / "a.cu", "up": "..", "lost": "/lost"}.items():
        (project / name).symlink_to(target)
    copy = sources.bring(project, work)
    names = {str(path.relative_to(copy)) for path in copy.rglob("*") if not path.is_dir()}
    assert names == {"setup.py", "a.cu", "b.cu", "build/rules.py", "inner", "absolute"}
    assert (copy / "inner").is_symlink() and not (copy / "absolute").is_symlink()
    (copy / "a.o").touch()
    stamp = (copy / "a.cu").stat().st_mtime_ns
    (project / "b.cu").write_text("changed")
    sources.bring(project, work)
    assert (copy / "b.cu").read_text() == "changed" and (copy / "a.cu").stat().st_mtime_ns == stamp
    assert (copy / "a.o").exists()
    (project / "b.cu").unlink()
    assert not (sources.bring(project, work) / "b.cu").exists()


@pytest.mark.parametrize("has_filter", [True, False])
def test_an_archive_cannot_write_outside_the_work_folder(tmp_path, monkeypatch, has_filter):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    if not has_filter:
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
    with pytest.raises(MusabridgeError, match="outside"):
        sources.bring(tmp_path / "a.tar", tmp_path / "work")
    assert not (tmp_path / "escaped").exists()


def test_a_wheel_that_gains_a_library_is_for_this_platform_alone(place, tmp_path):
    (tmp_path / "k").write_text("")
    wheel = wheels.repack(place.wheel("a", "1", "b"), tmp_path / "out", [], {"a/k.so": tmp_path / "k"})
    assert "linux" in wheel.name and wheels.metadata(wheel).requirements == []


def test_a_projects_switch_for_compiling_is_found():
    script = b"""os.getenv("A_FORCE_BUILD", "FALSE") == "TRUE"; os.environ.get('B_FORCE_BUILD', '0') == '1'"""
    assert building.forcing_variables(script) == {"A_FORCE_BUILD": "TRUE", "B_FORCE_BUILD": "1"}
