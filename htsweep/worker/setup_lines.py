"""The user's `setup` lines. They run once in bash, and what they leave behind is what the command starts with."""

from __future__ import annotations

import json
import os
import resource
import shlex
import sys

from .sandbox import Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .attempt import Attempt

_DUMP = """import json, os, resource, sys
limits = {name: resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")}
json.dump([dict(os.environ), os.getcwd(), limits, os.umask(0)], open(sys.argv[1], "w"))"""


def apply(attempt: Attempt) -> None:
    """Background processes that the lines start, such as Xvfb, live until the run ends."""
    root = attempt.job.sandbox.root
    script, dump, failed = (os.path.join(root, name) for name in ("setup.sh", "setup.json", "setup.failed"))
    for path in (dump, failed):
        open(path, "w").close()
    note = shlex.quote(f'printf %s "$BASH_COMMAND" > {shlex.quote(failed)}')
    ending = " ".join(map(shlex.quote, [sys.executable, "-E", "-S", "-c", _DUMP, dump]))
    with open(script, "w", encoding="utf-8") as stream:
        stream.write(
            "\n".join(["set -eo pipefail", f"trap {note} DEBUG", *attempt.spec["setup"], "set +x", ending, ""])
        )
    status = attempt.wait(attempt.start(["bash", os.path.relpath(script, attempt.cwd)], attempt.outbox.logs))
    if status or not os.path.getsize(dump):
        with open(failed, encoding="utf-8", errors="replace") as stream:
            raise Unfit("setup", f"the setup line `{stream.read() or '?'}` ended with status {status}")
    with open(dump) as stream:
        attempt.env, attempt.cwd, limits, mask = json.load(stream)

    def inherit() -> None:
        os.umask(mask)
        for name, limit in limits.items():
            if tuple(limit) != resource.getrlimit(getattr(resource, name)):
                resource.setrlimit(getattr(resource, name), tuple(limit))

    attempt.inherit = inherit
