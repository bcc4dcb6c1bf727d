"""Before the command: run the user's `setup` lines in bash. The command inherits their variables and folder."""

from __future__ import annotations

import functools
import json
import os
import resource
import shlex
import sys
from typing import TYPE_CHECKING

from ..runtime.attempt_state import AttemptInterrupted
from ..runtime.context import AttemptContext, LaunchOptions
from . import Step

if TYPE_CHECKING:
    from ..spec import SetupSpec

_DUMP_STATE = """import json, os, resource, sys
limits = {name: resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")}
json.dump([dict(os.environ), os.getcwd(), limits, os.umask(0)], open(sys.argv[1], "w"))"""


class SetupStep(Step):
    """Runs the `setup` lines once. Background processes that they start, such as Xvfb, last until the run ends."""

    runs_in_shell = True

    def __init__(self, context: AttemptContext, spec: SetupSpec) -> None:
        self.context, self.lines = context, context.run.get("setup", spec["lines"])

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        context = self.context
        script, dump, failed = (f"{context.sandbox.root}/setup.{suffix}" for suffix in ("sh", "json", "failed"))
        for path in (dump, failed):
            open(path, "w").close()
        note_command = shlex.quote(f'printf %s "$BASH_COMMAND" > {shlex.quote(failed)}')
        dump_command = " ".join(map(shlex.quote, [sys.executable, "-E", "-S", "-c", _DUMP_STATE, dump]))
        lines = ["set -eo pipefail", f"trap {note_command} DEBUG", *self.lines, "set +x", dump_command]
        with open(script, "w", encoding="utf-8") as stream:
            stream.write("\n".join(lines) + "\n")
        status = context.wait(context.start(["bash", os.path.relpath(script, launch.cwd)], launch, context.outbox.logs))
        if status or not os.path.getsize(dump):
            with open(failed, encoding="utf-8", errors="replace") as stream:
                raise AttemptInterrupted("setup", f"the setup line `{stream.read() or '?'}` ended with status {status}")
        with open(dump) as stream:
            env, cwd, limits, umask = json.load(stream)
        return launch._replace(env=env, cwd=cwd, preexec=functools.partial(_apply_limits, limits, umask))


def _apply_limits(limits: dict[str, tuple[int, int]], umask: int) -> None:
    os.umask(umask)
    for name, (soft, hard) in limits.items():
        if (soft, hard) != resource.getrlimit(getattr(resource, name)):
            resource.setrlimit(getattr(resource, name), (soft, hard))
