"""Recognise credentials in file names and in text, and mask them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from htsweep.worker.logs import MIN_SECRET_LENGTH

_FILE = re.compile(
    r"""(^|/)(
        \.(ssh|aws|gnupg|kaggle|kube|azure)/.* | \.docker/config\.json | \.config/gcloud/.*
      | [._]netrc | \.(pypirc|npmrc|pgpass|s3cfg|boto|git-credentials) | rclone\.conf | kaggle\.json | x509up_u\d+
      | id_(rsa|dsa|ecdsa|ed25519)([_-][\w-]*)? | [^/]*\.(key|p12|pfx|ppk|keytab|token|secret)
      | \.?((hf|wandb|github|openai|api|auth|access)[_-])*(token|api[_-]?keys?|secrets?|credentials|passwords?)
        (\.(txt|json|ya?ml|toml|ini|cfg))?
      | \.?(hf|wandb|github|openai)[_-]key(\.txt)? | (client_secret|service[_-]account)[^/]*\.json
    )$""",
    re.I | re.X,
)
_DOTENV = re.compile(r"(^|/)([^/]*\.env|\.envrc|\.env\.(?!(example|sample|template|dist)$)[^/]+)$")
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----"
MAX_FILE_SIZE = 65536  # bytes; no credential file is larger

# A credential is recognised by its shape, by its position in a URL, or by its name.
_SHAPE = re.compile(
    rf"""(?<![\w-])(?P<value>hf_[A-Za-z0-9]{{30,}} | sk-(?=[\w-]*\d)[\w-]{{32,}} | gh[pousr]_[A-Za-z0-9]{{30,}}
        | github_pat_\w{{30,}} | glpat-[\w-]{{20,}} | (AKIA|ASIA)[A-Z0-9]{{16}}\b | AIza[\w-]{{35}}
        | xox[abpr]-[\w-]{{20,}} | wandb_v1_\w{{30,}} | (?<=hooks\.slack\.com/services/)[\w/]{{20,}}
        | ((?<=Bearer\ )|(?<=Authorization:\ Basic\ ))[\w.~+/=-]{{16,}}
        | {_PRIVATE_KEY.replace(" ", "[ ]")}[\s\S]{{0,20000}}?-----END[A-Z ]*-----)""",
    re.X,
)
_WANDB_LOGIN = re.compile(r"wandb login( --\S{1,200}){0,5} (?P<value>[0-9a-f]{40})")
SIGNATURE = "the signature of a URL"
_UNNAMED: dict[str, str | re.Pattern[str]] = {
    "an access token": _SHAPE,
    "the password in a URL": r"""://[^\s/:@"']{0,200}:(?!\d+/|[${])(?P<value>[^\s"'\\]{1,500})@(?!sha256:)(?=[\w[])""",
    "a password": r"""(\bcurl\b[^\n|;]{0,200}\s(-u|--user)|--auth)[ =]["']?[^\s:]{1,200}:(?P<value>[^\s"'$\\]+)""",
    "a W&B key": _WANDB_LOGIN,
    "the token in a URL": r"://(?P<value>(?=[\w-]*\d)[\w-]{20,200})@",
    SIGNATURE: r"(?i)[?&](sig|[\w-]{0,20}signature)=(?P<value>[\w%+/=-]{16,})",
}
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<flag>--?)?
        (?P<name>[\w.-]{0,80}?(token|secret|pass(w(or)?d|phrase)?|pwd|key)([_-][a-z\d]{1,10})??)
        (?(flag)(=|\*|",\ ?|[ \t]+)|\\?["']?\]?[ \t]*[:=][ \t]*)
        (?P<quote>\\?["'])?(?P<value>(?(quote)[^\n"'\\]+(?=(?P=quote))|[^\s"'\\,;&*()\[\]{}]+))""",
    re.I | re.X,
)
# Text with none of these has no credential, so the slow patterns are skipped.
_TRIGGER_WORDS = (
    "token", "secret", "pass", "pwd", "key", "://", "hf_", "sk-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat",
    "glpat", "akia", "asia", "aiza", "xox", "wandb", "bearer", "curl", "auth",
)  # fmt: skip
_SECRET_NAME = re.compile(
    r"(passw(or)?d|passphrase|(api|access|secret|private|account|wandb|license)_?key|(client|api|app)_?secret"
    r"|(hf|hub|huggingface|api|auth|access|refresh|bearer|github|gh|gitlab|wandb|slack|neptune|session)_?token)$"
)
_POSSIBLE_SECRET_NAME = re.compile(r"(token|secret|key|(^|_)(pass|pwd))$")
_HARMLESS_NAME = re.compile(
    r"(^|_)(pad|eos|bos|unk|mask|sep|cls|start|end|stop|special|placeholder|initializer|instance|class|trigger|image"
    r"|per|first|last)_?token$|(^|_)(cache|run|hash|sort|group|data|dataset|seed|rng|public|pub)_?key$"
    r"|(for|back)ward_pass$|_(file|path|dir|name|id|type|url|env|var|format|prefix|mode|model)$"
)
_PLACEHOLDER = re.compile(r"(?i)[$<{\[]|--|env:|(true|false|yes|no|none|null|nan|infinity|empty|dummy|\.\.\.)$")
_NUMBER = re.compile(r"[\d.e+-]+$")


def is_credential_file(name: str) -> bool:
    """Return whether a file must never be shared, judging only by its name."""
    return bool(_FILE.search(name)) or is_dotenv(name)


def is_dotenv(name: str) -> bool:
    return bool(_DOTENV.search(name))


def holds_credentials(path: str, name: str) -> bool:
    """Return whether a file is a credential file. A .env that anyone can read may hold only options."""
    if not (is_credential_file(name) or name.endswith(".pem")) or not os.path.isfile(path):
        return False
    if _FILE.search(name):
        return os.path.getsize(path) < MAX_FILE_SIZE
    text = _read_start(path)
    if name.endswith(".pem"):
        return bool(re.search(_PRIVATE_KEY, text))
    return not os.stat(path).st_mode & 0o044 or any(find(text))


def _read_start(path: str) -> str:
    with open(path, errors="replace") as stream:
        return stream.read(MAX_FILE_SIZE)


def read_secrets(path: str) -> list[str]:
    return extract_secrets(_read_start(path))


def extract_secrets(text: str) -> list[str]:
    """Return the secrets in a credential file's text: named values, .netrc passwords, or its only word."""
    only_word = text.split() if len(text.split()) == 1 and "=" not in text.strip().rstrip("=") else []
    return [*(credential.value for credential in find(text)), *re.findall(r"\bpassword\s+(\S+)", text), *only_word]


def is_credential(name: str, value: str) -> bool:
    """Return whether a variable, flag or key of this name holds a secret. `max_tokens` and `pad_token` do not."""
    plain = re.sub(r"[.-]", "_", name).lower()
    if not value or _PLACEHOLDER.match(value) or _HARMLESS_NAME.search(plain) or _is_path(value):
        return False
    if _NUMBER.match(value):
        return bool(re.search(r"passw(or)?d$", plain)) and value.isdigit() and len(value) > 3
    return bool(_SECRET_NAME.search(plain)) or _looks_like_secret(name, plain, value)


def _looks_like_secret(name: str, plain: str, value: str) -> bool:
    """Judge by the value where the name is not enough. `plain` is the name in lower case with underscores."""
    if len(value) < MIN_SECRET_LENGTH or re.search(r"\s", value):
        return False
    looks_random = bool(re.search(r"\d", value) and re.search(r"[a-zA-Z]", value))
    is_long = bool(re.search(r"[A-Za-z0-9+]{16}", value))
    if not _POSSIBLE_SECRET_NAME.search(plain):  # as in HF_TOKEN_READ
        stem = name[: max(plain.rfind("_"), 0)]
        is_likely = (is_long or looks_random) if name.isupper() else is_long and _SECRET_NAME.search(plain[: len(stem)])
        return bool(stem and is_likely) and is_credential(stem, value)
    if plain.endswith("key"):  # usually a dictionary key
        return looks_random and is_long
    return looks_random or is_long or name.isupper()


def _is_path(value: str) -> bool:
    """Return whether a value is a path. An AWS secret key, of 40 characters, may also start with a slash."""
    return bool(re.match(r"[.~]*/", value)) and not re.fullmatch(r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{40}", value)


class Credential(NamedTuple):
    """A credential in a text, and its offset."""

    description: str  # for messages, which must not show the value
    value: str
    start: int


def find(text: str, quoted_only: bool = False) -> Iterator[Credential]:
    """Yield the credentials in a text. Use `quoted_only` for source code, where unquoted values are expressions."""
    lowered = text.lower()
    if not any(word in lowered for word in _TRIGGER_WORDS):
        return
    for match in _NAMED.finditer(text):
        if _is_literal(match, quoted_only) and is_credential(match["name"], match["value"]):
            yield Credential(f"the value of {match['flag'] or ''}{match['name']}", match["value"], match.start("value"))
    for description, pattern in _UNNAMED.items():
        for match in re.finditer(pattern, text):
            yield Credential(description, match["value"], match.start("value"))


def _is_literal(match: re.Match[str], quoted_only: bool) -> bool:
    """Return whether a match is a literal value. In code, text between two quotes may be an expression."""
    if quoted_only:
        return bool(match["quote"] and re.fullmatch(r"[^\s+%,.)]\S{7,}", match["value"]))
    return bool(match["quote"] or match["flag"] or match["name"].isupper() or not _NUMBER.match(match["value"]))


def find_in_settings(value: Any) -> Iterator[Credential]:
    """Yield the credentials in a setting's raw value: text, or lists and mappings of text."""
    if isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str) and is_credential(name, item):
                yield Credential(f"the value of {name}", item, 0)
            yield from find_in_settings(item)
    elif isinstance(value, list):
        yield from find(" ".join(item for item in value if isinstance(item, str)))
    elif isinstance(value, str):
        yield from find(value)


class Masker:
    """Replaces known secrets and anything that looks like one, except `spared`. Each secret gets its own mask."""

    def __init__(self, known: Iterable[str], spared: Collection[str] = ()) -> None:
        lines = {line for value in known for line in value.splitlines() if len(line) >= MIN_SECRET_LENGTH}
        self.known = sorted(lines | {json.dumps(line)[1:-1] for line in lines}, key=lambda line: (-len(line), line))
        self.spared = spared
        self._masks: dict[str, str] = {}

    def _mask(self, value: str) -> str:
        return self._masks.setdefault(value, f"[secret{len(self._masks) + 1}]" if self._masks else "[secret]")

    def mask_text(self, text: str, quoted_only: bool = False) -> str:
        for value in self.known:
            if value in text:
                text = text.replace(value, self._mask(value))
        parts, end = [], 0
        for credential in sorted(find(text, quoted_only), key=lambda credential: credential.start):
            if credential.start >= end and credential.value not in self.spared:
                parts += [text[end : credential.start], self._mask(credential.value)]
                end = credential.start + len(credential.value)
        return "".join([*parts, text[end:]])

    def mask_bytes(self, data: bytes, quoted_only: bool = False) -> bytes:
        return self.mask_text(data.decode("utf-8", "surrogateescape"), quoted_only).encode("utf-8", "surrogateescape")

    def is_in_binary(self, data: bytes) -> bool:
        """Return whether data holds a known secret, or a token of a well-known shape."""
        text = data.decode("utf-8", "surrogateescape")
        return any(value in text for value in self.known) or bool(_SHAPE.search(text) or _WANDB_LOGIN.search(text))

    def mask_value(self, name: str, value: Any) -> Any:
        """Return a parameter's value, masked if it is a secret."""
        if not isinstance(value, str):
            return value
        return self._mask(value) if is_credential(name, value) else self.mask_text(value)
