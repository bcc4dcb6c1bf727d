"""Before the command: the user's `setup` lines. They run once in bash, and the command starts with what they leave."""

from __future__ import annotations

import functools
import json
import os
import resource
import shlex
import sys
from typing import TYPE_CHECKING

from ..ending import Interrupted
from . import Step

if TYPE_CHECKING:
    from ..context import Context, Launch
    from ..spec import SetupSpec

_DUMP = """import json, os, resource, sys
limits = {name: resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")}
json.dump([dict(os.environ), os.getcwd(), limits, os.umask(0)], open(sys.argv[1], "w"))"""


class Setup(Step):
    """Background processes that the lines start, such as Xvfb, live until the run ends."""

    in_shell = True

    def __init__(self, context: Context, spec: SetupSpec) -> None:
        self.context, self.lines = context, spec["lines"]

    def before(self, launch: Launch) -> Launch:
        context = self.context
        script, dump, failed = (os.path.join(context.sandbox.root, f"setup.{end}") for end in ("sh", "json", "failed"))
        for path in (dump, failed):
            open(path, "w").close()
        note = shlex.quote(f'printf %s "$BASH_COMMAND" > {shlex.quote(failed)}')
        last = " ".join(map(shlex.quote, [sys.executable, "-E", "-S", "-c", _DUMP, dump]))
        with open(script, "w", encoding="utf-8") as stream:
            stream.write("\n".join(["set -eo pipefail", f"trap {note} DEBUG", *self.lines, "set +x", last, ""]))
        status = context.wait(context.start(["bash", os.path.relpath(script, launch.cwd)], launch, context.outbox.logs))
        if status or not os.path.getsize(dump):
            with open(failed, encoding="utf-8", errors="replace") as stream:
                raise Interrupted("setup", f"the setup line `{stream.read() or '?'}` ended with status {status}")
        with open(dump) as stream:
            env, cwd, limits, mask = json.load(stream)
        return launch._replace(env=env, cwd=cwd, inherit=functools.partial(_inherit, limits, mask))


def _inherit(limits: dict[str, tuple[int, int]], mask: int) -> None:
    os.umask(mask)
    for name, (soft, hard) in limits.items():
        if (soft, hard) != resource.getrlimit(getattr(resource, name)):
            resource.setrlimit(getattr(resource, name), (soft, hard))


create = Setup
