"""Find a run's checkpoint among its files, and detect whether a program saved one when it was stopped."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from os.path import basename
from typing import TYPE_CHECKING

from .. import CHECKPOINT_PATTERNS, filesystem
from ..file_patterns import is_cache
from ..tarball import walk
from .metric_segments import checksum_before

if TYPE_CHECKING:
    from ..runtime.sandbox import Sandbox

_WEIGHT_SUFFIXES = (".zip", ".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pkl", ".npz")
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng|random_state|replay|buffer|^opt[-_\d]*\.", re.I)
_STATE_FOLDER = re.compile(r"(^|/)(optim|optimi[sz]er|scheduler)s?/")
# The words that may differ between the names of one model's checkpoints.
_GENERIC_WORD = re.compile(
    r"(best|last|latest|final|first|initial|step|epoch|episode|ep|iter|iteration|ckpt|checkpoint|model|weight|rl|v|of"
    r"|val|valid|loss|acc|accuracy)s?"
)
_LOG_FILE = r"(?i)\.(csv|tsv|jsonl|ndjson|log|out|err)$|tfevents|/wandb/|(log|progress)[^/]*\.txt$"
MAX_WATCHED_FILES = 100  # how many of the newest files are checked for mere appending
CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock


def find_newest(times: dict[str, float], patterns: Sequence[str]) -> str | None:
    """Return the newest file or folder that matches the first pattern with a match. The highest number breaks ties.

    `times` has only files. A folder's own time shows when it was unpacked, so the time of its newest file is used.
    `step-*` matches both step-9/ and the files in it, and the folder is preferred.
    """
    entries = _add_folder_times(times)
    _, matches = _first_matches(entries, patterns)
    return max((entries[name], -name.count("/"), _numbers(name), name) for name in matches)[-1] if matches else None


def _add_folder_times(times: dict[str, float]) -> dict[str, float]:
    entries: dict[str, float] = {}
    for name in sorted(times, key=times.__getitem__):
        entries.update({name[:end]: times[name] for end, char in enumerate(name + "/") if char == "/"})
    return entries


def _first_matches(names: Collection[str], patterns: Sequence[str]) -> tuple[str, list[str]]:
    """Return the first pattern that matches a model, and its matches.

    optimizer.pt counts only if the pattern names it, and model_and_optimizer.pt only if nothing else matches.
    """
    for is_training_state in (_TRAINING_STATE.search, _TRAINING_STATE.match):
        for pattern in patterns:
            matches = [name for name in names if fnmatch.fnmatch(f"/{name}", f"*/{pattern.rstrip('/')}")]
            if not _TRAINING_STATE.search(pattern):
                matches = [name for name in matches if not is_training_state(basename(name))]
                matches = [name for name in matches if not _STATE_FOLDER.search(name)]
            if matches:
                return pattern, matches
    return "", []


def narrow_patterns(results: Iterable[str], patterns: Sequence[str]) -> Sequence[str]:
    """Return the first pattern that matches a file in results/, or else all patterns.

    Then a downloaded data.zip is not taken for the checkpoint of a run that saved results/model.pt.
    """
    pattern, _ = _first_matches(_add_folder_times(dict.fromkeys(results, 0.0)), patterns)
    return [pattern] if pattern else patterns


def ambiguous_candidates(
    chosen: str, names: Collection[str], results: Collection[str], patterns: Sequence[str]
) -> list[str]:
    """Return one file of each kind if the default patterns match different models, such as actor.pt and critic.pt.

    Return nothing if `chosen`, a name or a path, has a generic name such as model.pt or last.ckpt.
    """
    if tuple(patterns) != CHECKPOINT_PATTERNS:
        return []
    searched = results if _first_matches(results, patterns)[1] else names
    models = [name for name in searched if not _TRAINING_STATE.search(basename(name))]
    matches = {name for pattern in patterns for name in _first_matches(models, [pattern])[1]}
    matches.update(_first_matches(names, narrow_patterns(results, patterns))[1])
    name_counts = Counter(map(basename, matches))

    def short_name(name: str) -> str:
        return "/".join(name.split("/")[-2:]) if name_counts[basename(name)] > 1 else basename(name)

    kinds = {_model_words(short_name(name)): short_name(name) for name in sorted(matches)}
    if all(_numbers(name) for kind, name in kinds.items() if kind):  # best.pt belongs with resnet_epoch9.pt
        kinds.pop((), None)
    return list(kinds.values()) if len(kinds) > 1 and _model_words(short_name(chosen)) else []


def _model_words(name: str) -> tuple[str, ...]:
    """Return the words of a name that say what it holds, as in critic_10.pt, fold2/model.pt or a GAN's G.pt."""
    words = re.findall(r"(?:fold|split|task)[-_]?\d+|[A-Za-z]{2,}|[A-Z]", name.rpartition(".")[0])
    return tuple(word for word in map(str.lower, words) if not _GENERIC_WORD.fullmatch(word))


def ambiguity_message(candidates: Sequence[str]) -> tuple[str, str]:
    """Return the message and its hint."""
    return f"the checkpoint could be {' or '.join(candidates[:4])}", f"set one, as in `checkpoint: {candidates[0]}`"


def is_truncated(path: str) -> bool:
    """Return whether a checkpoint is empty or truncated. A folder is truncated if one of its files is."""
    if os.path.isdir(path):
        files = [inner for inner, _ in walk(path, "") if os.path.isfile(inner)]
        return any(is_truncated(file) for file in files if file.endswith(_WEIGHT_SUFFIXES))
    size = os.path.getsize(path)
    with open(path, "rb") as stream:
        start = stream.read(8)
        if path.endswith(".safetensors"):
            header = stream.read(min(int.from_bytes(start, "little"), size, 1024**2 * 100))
            ends = re.findall(rb'"data_offsets": ?\[\d+, ?(\d+)\]', header)
            return size < 8 + int.from_bytes(start, "little") + max(map(int, ends), default=0)
    if start.startswith(b"PK\3\4"):  # as torch.save, Stable-Baselines3 and numpy.savez write
        import zipfile

        return not zipfile.is_zipfile(path)
    return not size


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def is_part_of(name: str, checkpoint: str) -> bool:
    """Return whether `name` is the checkpoint itself or a file in its folder."""
    return f"{name}/".startswith(f"{checkpoint}/")


def find_newest_on_disk(names: dict[str, str], patterns: Sequence[str]) -> str | None:
    """Return the absolute path of the newest checkpoint on this disk. `names` maps paths to names."""
    linked = [path for path in names if os.path.islink(path) and os.path.isdir(path) and filesystem.is_readable(path)]
    names = {**names, **{inner: name for path in linked for inner, name in walk(path, names[path])}}
    files = sorted((os.path.getmtime(path), name, path) for path, name in names.items() if os.path.isfile(path))
    chosen = find_newest({name: written for written, name, _ in files}, patterns)
    if not chosen:
        return None
    _, name, path = next(file for file in reversed(files) if is_part_of(file[1], chosen))
    return os.path.abspath(os.path.join(path, os.path.relpath(chosen, name)))


def uses_checkpoint(argv: Sequence[str]) -> bool:
    return any("{checkpoint}" in argument for argument in argv)


class SaveDetector:
    """Detects whether a program saved its state after SIGTERM, so that a restart should keep its files.

    Create it before the program gets SIGTERM, or pass the time at which the scheduler signalled the program.
    """

    def __init__(self, sandbox: Sandbox, signalled: float | None) -> None:
        self.sandbox = sandbox
        self.before = self._state_files()
        if signalled is not None:
            earlier = (signalled - CLOCK_SLACK) * 1e9
            self.before = {path: stamp for path, stamp in self.before.items() if stamp[1] < earlier}
        newest = sorted(self.before, key=lambda path: self.before[path][1])[-MAX_WATCHED_FILES:]
        self.checksums = {path: checksum_before(path, self.before[path][0]) for path in newest}

    def _state_files(self) -> dict[str, list[int]]:
        files = self.sandbox.written_files().items()
        return {path: stamp for path, stamp in files if not (re.search(_LOG_FILE, path) or is_cache(path))}

    def has_saved(self) -> bool:
        """Return whether a file was created or rewritten since the signal. Appending to a file does not count."""
        files = self._state_files().items()
        return any(stamp != self.before.get(path) and not self._only_grew(path, stamp[0]) for path, stamp in files)

    def _only_grew(self, path: str, size: int) -> bool:
        if path not in self.checksums or size <= self.before[path][0]:
            return False
        return checksum_before(path, self.before[path][0]) == self.checksums[path]
