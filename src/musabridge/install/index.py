"""Where packages come from: pip's settings, and the command's options on top of them."""

import ast
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from musabridge.core.errors import MusabridgeError

# Of pip's configuration. A later one wins.
_SECTIONS = ("global", "install", ":env:")


@dataclass(frozen=True)
class Index:
    settings: Mapping[str, str]
    url: str | None
    extra_urls: Sequence[str]
    links: Sequence[str]
    is_off: bool

    @classmethod
    def configured(
        cls, url: str | None, extra_urls: Sequence[str], links: Sequence[str], is_off: bool
    ) -> "Index":
        for place in links:
            if not _exists(place):
                raise MusabridgeError(f"--find-links {place} does not exist.", "Check that path.")
        settings = _pips_settings()

        def listed(key: str, given: Sequence[str]) -> list[str]:
            # pip passes over a folder that is missing, and uv would stop.
            return [_absolute(each) for each in (*settings.get(key, "").split(), *given) if _exists(each)]

        url = url or settings.get("index-url")
        return cls(
            settings,
            url and _absolute(url),
            listed("extra-index-url", extra_urls),
            listed("find-links", links),
            is_off or _is_on(settings.get("no-index")),
        )

    def switch(self, key: str) -> bool:
        return _is_on(self.settings.get(key))

    @property
    def trusted_hosts(self) -> list[str]:
        return self.settings.get("trusted-host", "").split()

    @property
    def constraints(self) -> list[str]:
        return [_absolute(each) for each in self.settings.get("constraint", "").split()]

    def uv_options(self) -> list[str]:
        return [
            "--no-config",
            "--index-strategy=unsafe-best-match",  # As pip does, it looks at every index.
            *["--no-index"] * self.is_off,
            *["--prerelease=allow"] * self.switch("pre"),
            *(f"--find-links={each}" for each in self.links),
            *(f"--allow-insecure-host={each}" for each in self.trusted_hosts),
        ]

    def uv_variables(self) -> dict[str, str]:
        """The whole environment. An index's address may hold a password, so it stays off the command line."""
        proxy = self.settings.get("proxy")
        timeout = self.settings.get("timeout") or self.settings.get("default-timeout")
        chosen = {
            "UV_INDEX_URL": None if self.is_off else self.url,
            "UV_EXTRA_INDEX_URL": None if self.is_off else " ".join(self.extra_urls),
            "UV_HTTP_TIMEOUT": timeout and timeout.partition(".")[0],
            "SSL_CERT_FILE": self.settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE"),
            "SSL_CLIENT_CERT": self.settings.get("client-cert"),
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        return inherited | {name: value for name, value in chosen.items() if value}


def local_path(place: str) -> Path | None:
    parts = urlsplit(place)
    if parts.scheme == "file":
        return Path(url2pathname(parts.path))
    return None if parts.scheme and parts.netloc else Path(place).expanduser()


def _exists(place: str) -> bool:
    path = local_path(place)
    return path is None or path.exists()


def _absolute(place: str) -> str:
    path = local_path(place)
    return path.absolute().as_uri() if path else place


def _is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "y", "yes", "t", "true", "on")


def _pips_settings() -> dict[str, str]:
    # PIP_QUIET would silence the answer.
    variables = os.environ | {"PIP_QUIET": "0", "PIP_VERBOSE": "0"}
    command = [sys.executable, "-m", "pip", "config", "list"]
    answer = subprocess.run(command, env=variables, capture_output=True, errors="replace", cwd="/")
    if answer.returncode:
        raise MusabridgeError(
            f"pip's settings cannot be read: {(answer.stderr or answer.stdout).strip()}",
            "Check that `python -m pip config list` works.",
        )
    rows = [line.partition("=") for line in answer.stdout.splitlines()]
    return {
        key.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in _SECTIONS
        for key, _, value in rows
        if key.startswith(f"{section}.")
    }
