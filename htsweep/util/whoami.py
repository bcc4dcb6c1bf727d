"""The names of the current user and machine."""

from __future__ import annotations

import getpass
import os


def host() -> str:
    return os.uname().nodename


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # in a container, a uid may have no name
        return f"user{os.getuid()}"
