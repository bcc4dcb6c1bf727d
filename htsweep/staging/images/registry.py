"""Image names, and looking up an image's digest in its registry."""

from __future__ import annotations

import json
import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlencode

from htsweep.model.errors import HtsweepError

_TIMEOUT_SECONDS = 10
HUB, _HUB_API = "docker.io", "registry-1.docker.io"
_NAME = re.compile(
    r"(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|[\w.-]+:\d+)/)?"
    r"(?P<path>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)(?::(?P<tag>\w[\w.-]{0,127}))?",
    re.A,
)
_MANIFEST_TYPES = ",".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)


class ImageName(NamedTuple):
    """An image name of the form [host/]path:tag."""

    host: str
    path: str
    tag: str

    @classmethod
    def parse(cls, text: str, default_tag: str = "latest") -> ImageName:
        if not (match := _NAME.fullmatch(text.removeprefix("docker://"))):
            raise HtsweepError(f"{text!r} is not the name of an image", "write registry/name:tag, in lower case")
        return cls(match["host"] or "", match["path"], match["tag"] or default_tag)

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}" if self.host else self.path

    @property
    def is_on_this_machine(self) -> bool:
        """Whether the registry is on localhost. Like docker, htsweep then does not use TLS."""
        return self.host.partition(":")[0] in ("localhost", "127.0.0.1")

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}"


class DigestUnavailable(Exception):
    """The registry could not be reached, or gave no digest."""


def fetch_digest(name: ImageName) -> str | None:
    """Return an image's digest, or None if the registry has no such image.

    The request is anonymous, so a private image raises `DigestUnavailable`.
    """
    from http.client import HTTPException
    from urllib.error import HTTPError

    if os.environ.get("HTSWEEP_OFFLINE"):
        raise DigestUnavailable("HTSWEEP_OFFLINE is set")
    on_hub = name.host in ("", HUB)
    path = f"library/{name.path}" if on_hub and "/" not in name.path else name.path
    scheme = "http" if name.is_on_this_machine else "https"
    try:
        headers = _fetch_headers(f"{scheme}://{_HUB_API if on_hub else name.host}/v2/{path}/manifests/{name.tag}")
    except (OSError, ValueError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code == 404:
            return None
        raise DigestUnavailable(str(getattr(error, "reason", error))) from None
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", value := headers.get("Docker-Content-Digest", "")):
        raise DigestUnavailable("the response had no digest header")
    return value


def _fetch_headers(url: str, token: str = "") -> Any:
    """Return the headers of a HEAD request. Most registries require a token even for anonymous access."""
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    headers = {"Accept": _MANIFEST_TYPES} | ({"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urlopen(Request(url, headers=headers, method="HEAD"), timeout=_TIMEOUT_SECONDS) as response:
            return response.headers
    except HTTPError as error:
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', error.headers.get("WWW-Authenticate", "")))
        if error.code != 401 or token or not challenge.get("realm", "").startswith("http"):
            raise
    with urlopen(f"{challenge.pop('realm')}?{urlencode(challenge)}", timeout=_TIMEOUT_SECONDS) as response:
        granted = json.load(response)
    return _fetch_headers(url, granted.get("token") or granted.get("access_token") or "none")
