"""The commands env, shell and doctor."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from htsweep.cli import terminal
from htsweep.cli.argument_parser import COUNT, Subcommands, add_backend, add_sweep
from htsweep.cli.host_forwarding import OnHost, upload_code
from htsweep.model.units import GB, format_size, plural

if TYPE_CHECKING:
    from htsweep.remote.client import RemoteProject


def add_environment_commands(commands: Subcommands) -> None:
    env = Subcommands(commands.add("env", None, "build environments and images, or clean up", "env build", "env image"))
    command = env.add(
        "build",
        build,
        "build uv.lock, environment.yml, requirements.txt or pyproject.toml, in a job",
        "env build",
        on_host=OnHost(before=upload_code),
    )
    add_backend(command)
    command.add_argument("--force", action="store_true", help="build even if nothing has changed")

    command = env.add(
        "image",
        image,
        "build a container image of the project at a commit, with its locked dependencies",
        "env image --sif",
        "env image --commit v1.0 --tag registry.example.org/lab/train --push",
        on_host=OnHost(before=_upload_revision),
    )
    command.add_argument("--commit", metavar="REV", default="", help="the git revision (default: HEAD)")
    command.add_argument(
        "--tag", metavar="NAME", default="", help="the image's name; the tag after the colon defaults to the commit"
    )
    command.add_argument("--push", action="store_true", help="upload the image to the registry in its name")
    command.add_argument("--sif", action="store_true", help="also convert the image for Apptainer")
    command.add_argument("--dry-run", action="store_true", help="print the Dockerfile, and build nothing")

    command = env.add("clean", clean, "list, or delete, old staged files that nothing uses", "env clean --yes")
    command.add_argument("--days", type=COUNT, default=7, help="only files this old (default: 7)")
    command.add_argument(
        "--finished", action="store_true", help="also the environments and inputs that only done runs used"
    )
    command.add_argument("--yes", action="store_true", help="delete the files instead of listing them")

    command = commands.add(
        "shell",
        shell,
        "open a shell inside a job",
        "shell",
        "shell train 17",
        on_host=OnHost(before=upload_code, reads_stdin=True),
    )
    add_sweep(command, nargs="?")
    command.add_argument("run", metavar="RUN", nargs="?", type=COUNT, help="use the code that this run ran with")
    add_backend(command)

    command = commands.add(
        "doctor",
        doctor,
        "check the project, and that a machine can run its jobs",
        "doctor train --probe",
        on_host=OnHost(before=upload_code),
    )
    add_sweep(command, nargs="?")
    add_backend(command)
    command.add_argument("--probe", action="store_true", help="check a compute node, from inside a small job")


def build(arguments: Namespace) -> None:
    from htsweep.ops.env import build

    staged, was_built = build(backend=arguments.backend, force=arguments.force)
    description = f"{staged.path} ({format_size(staged.size / GB)})"
    if was_built:
        print(f"built {description}; later batches use it")
    else:
        print(f"nothing has changed since {description} was built")


def _upload_revision(remote: RemoteProject, arguments: Namespace) -> None:
    remote.upload_code(None, {}, [arguments.commit or "HEAD"])


def image(arguments: Namespace) -> None:
    from htsweep.ops import image

    if arguments.dry_run:
        print(image.render_dockerfile(arguments.commit, arguments.tag), end="")
        return
    built = image.build(arguments.commit, arguments.tag, push=arguments.push, sif=arguments.sif)
    pushed = f", and pushed it as {built.digest}" if arguments.push else ""
    print(f"built {built.name} from commit {built.commit[:12]}{pushed}")
    scope = "" if built.sif or built.digest else " on this machine (a pool needs --push or --sif)"
    print(f"to use it{scope}, put this under `environment:` in htsweep.yaml:")
    print(f"  container: {built.sif or f'docker://{built.name}'}")


def clean(arguments: Namespace) -> None:
    from htsweep.ops.env import find_unused_files

    paths = find_unused_files(days=arguments.days, finished=arguments.finished)
    sizes = {path: path.stat().st_size / GB for path in paths}
    for path, size in sizes.items():
        print(f"{format_size(size):>9}  {path}")
        if arguments.yes:
            path.unlink()
    total = f"{plural(len(sizes), 'file')}, {format_size(sum(sizes.values()))}"
    print(f"deleted {total}" if arguments.yes else f"--yes would delete {total}")


def shell(arguments: Namespace) -> None:
    from htsweep.ops.shell import shell

    if saved := shell(arguments.sweep, arguments.run, backend=arguments.backend):
        print(f"saved {saved.path}; later batches use it. Add what you installed to the project's dependencies, too.")


def doctor(arguments: Namespace) -> int:
    from htsweep.ops.doctor import doctor, settings_to_paste

    results = []
    for result in doctor(arguments.sweep, backend=arguments.backend, probe=arguments.probe):
        terminal.print_lines(terminal.wrap(f"{result.level}: {result.text}"))
        if result.level != "ok":
            terminal.print_lines(terminal.wrap(f"fix: {result.fix}", "  "))
        results.append(result)
    if settings := settings_to_paste(results):
        print(f"\nadd these settings to htsweep.yaml, inside any section that it already has:\n\n{settings}", end="")
    return int(any(result.level == "error" for result in results))
