"""Fetches files into the work folder. A download that was cut off goes on where it stopped."""

import base64
import hashlib
import http.client
import netrc
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import Progress, showing
from musabridge.install.index import Index, local_path

_PIECE = 1 << 18


@dataclass(frozen=True)
class File:
    place: str
    hashes: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return (local_path(self.place) or Path(unquote(urlsplit(self.place).path))).name


def fetch(file: File, folder: Path, index: Index) -> Path:
    if path := local_path(file.place):
        _verify(path, file)
        return path
    path = folder / file.name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{file.name}.partial"
        with showing(f"downloading {file.name}") as progress:
            _download(file, partial, index, progress)
        try:
            _verify(partial, file)
        except MusabridgeError:
            partial.unlink()
            raise
        partial.replace(path)
    return path


def _verify(path: Path, file: File) -> None:
    for algorithm, expected in file.hashes.items():
        digest = hashlib.new(algorithm)
        with path.open("rb") as stream:
            while piece := stream.read(_PIECE):
                digest.update(piece)
        if digest.hexdigest() != expected.lower():
            raise MusabridgeError(
                f"{file.name} does not have the {algorithm} hash that its index gives.",
                "Run the command again. If the error stays, use another index.",
            )


def _download(file: File, partial: Path, index: Index, progress: Progress) -> None:
    address = urlsplit(file.place)
    request = urllib.request.Request(address._replace(netloc=address.netloc.rpartition("@")[2]).geturl())
    request.add_header("User-Agent", "musabridge")
    if login := _login(file.place, index):
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
    # The last byte is asked for again, since a server refuses a range that is empty.
    if start := max(partial.stat().st_size - 1, 0) if partial.exists() else 0:
        request.add_header("Range", f"bytes={start}-")
    variables = index.uv_variables()
    try:
        timeout = float(variables.get("UV_HTTP_TIMEOUT", 30))
        with _opener(file.place, index).open(request, timeout=timeout) as reply, partial.open("ab") as stream:
            done = stream.truncate(start if reply.status == http.HTTPStatus.PARTIAL_CONTENT else 0)
            total = done + (reply.length or 0)
            while piece := reply.read1(_PIECE):
                done += stream.write(piece)
                progress.update(f"{done >> 20} of {max(total, done) >> 20} MiB")
        if done < total:
            raise ConnectionError("the connection was closed early")
    except (OSError, http.client.HTTPException) as error:
        raise MusabridgeError(
            f"{request.full_url} cannot be downloaded: {error}.",
            "Check the network and pip's settings, and run the command again; it goes on where it stopped.",
        ) from None


def _opener(url: str, index: Index) -> urllib.request.OpenerDirector:
    address, variables = urlsplit(url), index.uv_variables()
    context = ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE"))
    if certificate := variables.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(certificate)
    if {address.hostname, f"{address.hostname}:{address.port}"} & set(index.trusted_hosts):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    proxy = index.settings.get("proxy")
    proxies = urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None)
    return urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))


def _login(url: str, index: Index) -> str | None:
    """From the address of an index on the same server, or from ~/.netrc."""
    address = urlsplit(url)
    server = (address.scheme, address.hostname, address.port)
    for known in map(urlsplit, (url, index.url or "", *index.extra_urls, *index.links)):
        if known.username and (known.scheme, known.hostname, known.port) == server:
            return f"{unquote(known.username)}:{unquote(known.password or '')}"
    entry = (Path.home() / ".netrc").is_file() and netrc.netrc().authenticators(address.hostname or "")
    return f"{entry[0]}:{entry[2]}" if entry else None
