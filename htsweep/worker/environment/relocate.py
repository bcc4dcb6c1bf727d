"""Rewrite the paths in a built environment after it has moved to another folder.

This file is copied into the environment as bin/conda-unpack, so it must import nothing from htsweep.
"""

from __future__ import annotations

import json
import os
import re

PATHS_FILE = "htsweep-paths.json"


def replace_path(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replace a path in a file's bytes. Offsets in a binary must not change, so shorter strings are padded."""
    if b"\0" not in data:
        return data.replace(old, new)
    if len(new) > len(old):
        return data
    return re.sub(
        re.escape(old) + b"[^\0]*", lambda match: match[0].replace(old, new).ljust(len(match[0]), b"\0"), data
    )


def main(prefix: str) -> None:
    with open(os.path.join(prefix, PATHS_FILE)) as stream:
        notes = json.load(stream)
    places = {notes["prefix"]: prefix, notes["work"]: os.path.join(os.path.dirname(prefix), "work")}
    for name in notes["files"]:
        path = os.path.join(prefix, name)
        with open(path, "rb") as source:
            data = source.read()
        for old, new in places.items():
            data = replace_path(data, os.fsencode(old), os.fsencode(new))
        with open(path + ".moved", "wb") as target:  # the file itself may be the Python that is running
            target.write(data)
        os.chmod(target.name, os.stat(path).st_mode)
        os.replace(target.name, path)


if __name__ == "__main__":
    main(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
