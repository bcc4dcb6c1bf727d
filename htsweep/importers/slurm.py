"""Translating a Slurm batch script with a job array."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from htsweep.config.project import Project
from htsweep.importers import job_table, shell
from htsweep.importers.job_table import Job
from htsweep.importers.translation import Line, Translation, find_start_folder, placeholder, refuse_placeholders
from htsweep.model.values import check_run_count
from htsweep.util.files import read_text

TASK_ID = "SLURM_ARRAY_TASK_ID"
_LONG_NAMES = {
    "a": "array", "A": "account", "c": "cpus-per-task", "C": "constraint", "d": "dependency", "D": "chdir",
    "e": "error", "G": "gpus", "J": "job-name", "L": "licenses", "M": "clusters", "n": "ntasks", "N": "nodes",
    "o": "output", "p": "partition", "q": "qos", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_KNOWN_NAMES = (*_LONG_NAMES.values(), "gres", "mem", "mem-per-cpu", "mem-per-gpu", "ntasks-per-node")
_REASONS = {
    r"output|error|open-mode": "htsweep keeps each run's logs; `htsweep logs` shows them",
    r"job-name|comment": "jobs are named after the sweep",
    r"(no-)?requeue|signal": "htsweep restarts and stops jobs by its own rules; see `retries` and `grace`",
    r"chdir|workdir": "a run starts in a snapshot of the project",
    r"export.*": "list the variables that runs need under `env` or `secrets`",
    r"dependency": "to start from the runs of another sweep, use `sources`",
    r"-.*|ntasks.*|parsable|quiet|test-only|wait|wrap": "htsweep has no setting for this option",
}
_SETUP = re.compile(r"(module|ml|source|\.|export|unset|ulimit|umask|mkdir|spack) |(conda|(micro)?mamba) (?! *run )")
_PRINTS = re.compile(r"(echo|printf|date|hostname|pwd|nvidia-smi|which|set +[-+][euxo]\w*)( |$)")
_TO_SUBMIT_FOLDER = re.compile(r'cd "?\$\{?SLURM_SUBMIT_DIR\}?"?')


def _parse_options(line: Line, text: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(text.replace("\xa0", " "), comments=True)
    except ValueError:
        raise line.error("a quote is not closed", "close it") from None
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            raise line.error(f"{word!r} is not an option", "write --NAME=VALUE, and start a comment with #")
        name, _, value = word[2:].partition("=")
        if not word.startswith("--"):
            name, value = _LONG_NAMES.get(word[1:2], word[:2]), word[2:]
        elif len(known := [other for other in _KNOWN_NAMES if other.startswith(name)]) == 1:
            name = known[0]  # sbatch accepts the start of a name
        value_follows = not value and words and not words[0].startswith("-")
        yield re.sub("^tasks-", "ntasks-", name), words.pop(0) if value_follows else value


class _Options:
    """The options of sbatch. Each is removed as it is translated."""

    def __init__(self, text: str, file: str, given: Mapping[str, str], result: Translation) -> None:
        self.values: dict[str, str] = {}
        self.lines: dict[str, Line] = {}
        self.result = result
        in_header = True
        for number, content in enumerate(text.split("\n"), 1):
            line = Line(file, number, content.strip())
            in_header = in_header and line.text[:1] in ("", "#")
            if in_header and content.startswith("#SBATCH"):
                self._add(line, content.removeprefix("#SBATCH"))
            elif line.text.upper().startswith("#SBATCH"):
                result.note(line, "sbatch ignores this too: it reads #SBATCH only at the start of lines above all code")
        for name, value in given.items():
            self._add(Line("command line", 0, f"{name}={value}"), shlex.quote(f"--{name}={value}"))

    def _add(self, line: Line, text: str) -> None:
        for name, value in _parse_options(line, text):
            if name in self.lines:
                self.result.note(self.lines[name], f"a later --{name} replaces this one")
            self.values[name], self.lines[name] = value, line

    def take(self, name: str, pattern: str, example: str) -> re.Match[str] | None:
        if name not in self.values:
            return None
        value = self.values.pop(name)
        if not (match := re.fullmatch(pattern, value, re.I)):
            raise self.lines[name].error(f"--{name}={value} is not valid", f"write it as in --{name}={example}")
        return match

    def count(self, name: str) -> int:
        match = self.take(name, r"([1-9]\d{0,8})(-\1)?", "1")
        return int(match[1]) if match else 1

    def tasks(self) -> list[int]:
        match = self.take("array", r"((?:\d{1,9}(?:-\d{1,9}(?::[1-9]\d*)?)?(?:,|(?=%)|$))+)(?:%(\d+))?", "0-9%5")
        tasks: list[int] = []
        for first, last, step in re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", match[1] if match else ""):
            span = range(int(first), int(last or first) + 1, int(step or 1))
            check_run_count(len(tasks) + len(span), self.lines["array"].place)
            if not span:
                raise self.lines["array"].error(f"the range {first}-{last} is empty", "write the lower number first")
            tasks += span
        if match and int(match[2] or 0):
            self.result.keys["max_parallel"] = match[2]
        return sorted(set(tasks))

    def resources(self, starts_tasks: bool) -> dict[str, str]:
        tasks = max(self.count("ntasks"), self.count("ntasks-per-node"))
        if self.count("nodes") > 1 or (tasks > 1 and starts_tasks):
            line = next(self.lines[name] for name in ("nodes", "ntasks", "ntasks-per-node") if name in self.lines)
            hint = "import it with nodes=1 ntasks=1, and then see the `nodes` setting"
            raise line.error("a job of several nodes or tasks is not translated", hint)
        gpus = self._gpus(tasks)
        per_gpu = self.count("cpus-per-gpu") * gpus if "cpus-per-gpu" in self.values else 0
        cpus = max(self.count("cpus-per-task") * tasks, per_gpu)
        resources = {"cpus": str(cpus), "gpus": str(gpus)}
        for name, factor in (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)):
            if (match := self.take(name, r"(\d+)(?:([kmgt])i?b?)?", "16G")) and int(match[1]) * factor:
                resources["memory"] = f"{int(match[1]) * factor}{(match[2] or 'M').upper()}B"
            elif match:
                self.result.note(self.lines[name], "a run needs an amount; set `memory`")
        return resources

    def _gpus(self, tasks: int) -> int:
        gres = self.values.pop("gres", "").split(",")
        for item in filter(None, gres):
            if re.match(r"gpu(:|$)", item):
                self.values["gpus"], self.lines["gpus"] = item[4:] or "1", self.lines["gres"]
            else:
                self.values["gres"] = ",".join(filter(None, [self.values.get("gres"), item]))
        count = 0
        for name, factor in (("gpus", 1), ("gpus-per-node", 1), ("gpus-per-task", tasks)):
            if match := self.take(name, r"(?:([^:,]*[^\d:,][^:,]*)(?::|$))?(\d*)", "a100:1"):
                count = max(count, int(match[2] or 1) * factor)
                if match[1]:
                    self.result.section("slurm")["gpu_type"] = match[1]
                if not any(gres):
                    self.result.section("slurm")["gpus_as"] = "gpus"
        return count

    def add_time_limit(self) -> None:
        match = self.take("time", r"(?:(\d+)-)?(\d+(?::\d+){0,2})|unlimited|infinite|-1", "12:00:00")
        if not match:
            return
        parts = [int(part) for part in (match[2] or "0").split(":")]
        scales = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = int(match[1] or 0) * 86400 + sum(part * scale for part, scale in zip(parts, scales))
        minutes = -(-seconds // 60)
        if minutes:
            self.result.section("slurm")["time"] = f"{minutes}m" if minutes % 60 else f"{minutes // 60}h"
        else:
            self.result.note(self.lines["time"], "a sweep cannot ask for unlimited time; set `slurm.time`")

    def add_others(self) -> None:
        for name, value in self.values.items():
            if reason := next((text for pattern, text in _REASONS.items() if re.fullmatch(pattern, name)), ""):
                self.result.note(self.lines[name], reason)
            elif name in ("partition", "account", "qos"):
                self.result.section("slurm")[name] = value
            else:
                self.result.section("slurm").setdefault("options", {})[name] = value or True


class _Script:
    """The code of a batch script. Paths in it start at `folder`."""

    def __init__(self, project: Project, lines: list[Line], arguments: list[str]) -> None:
        self.lines, self.arguments = lines, arguments
        self.folder, self.enter = find_start_folder(project)

    def read_job(self, variables: dict[str, str], result: Translation) -> Job:
        """Return the one command that the script runs for a task. Raise `_NotSimple` if it does more than that."""
        bash = shell.Shell(self.folder, variables, self.arguments)
        job = Job([], setup=list(self.enter))
        for line in self.lines:
            try:
                self._read_line(line, bash, job, result)
            except ValueError as error:
                raise _NotSimple(line, str(error)) from None
            job.env |= result.without_secrets(line, bash.exported)
            bash.exported = {name: value for name, value in bash.exported.items() if name in job.env}
        if not job.argv:
            raise _NotSimple(self.lines[-1], "no line starts a program")
        job.variables = {name.lower(): values[0] for name, values in bash.variables.items() if len(values) == 1}
        return job

    def _read_line(self, line: Line, bash: shell.Shell, job: Job, result: Translation) -> None:
        if not shell.is_simple(line):
            raise ValueError("this line is more than one plain command")
        if _PRINTS.match(line.text):
            result.note(line, "this only prints, or sets an option of bash")
        elif job.argv:
            raise ValueError("the script has more than one command")
        elif _TO_SUBMIT_FOLDER.fullmatch(line.text) or line.text.rstrip("/") == f"cd {self.folder}":
            result.note(line, "a run starts in a snapshot of the project")
        elif not self._is_assignment(line, bash):
            self._read_command(line, bash, job)

    def _is_assignment(self, line: Line, bash: shell.Shell) -> bool:
        if re.match(r"(\w+=[\w.,/-]* +)+python", line.text):
            return False
        if re.match(r"export( +\w+)+$|(PYTHON|LD_LIBRARY_)?PATH=", line.text):
            raise ValueError("this line sets a variable of the environment in another way than `export NAME=value`")
        try:
            return bash.assign(line.text)
        except ValueError:
            if line.text.startswith("export "):  # such as one that extends PATH; `setup` can do that
                return False
            raise

    def _read_command(self, line: Line, bash: shell.Shell, job: Job) -> None:
        if _SETUP.match(line.text) or line.text.startswith("cd "):
            uses_variables = not bash.variables.keys().isdisjoint(re.findall(r"\$[{(#]*(\w+|@)", line.text))
            job.setup.append(shlex.join(bash.split(line.text)) if uses_variables else line.text)
            if line.text.startswith("cd "):
                bash.folder = bash.folder / bash.split(line.text)[-1]
            return
        job.argv = bash.split(re.sub(r"^(srun|time|exec) +(?!-)", "", line.text))
        if job.argv[:1] in ([], ["srun"], ["exit"], ["eval"]):
            raise ValueError("this command needs the script")

    def templates(self) -> list[str]:
        """Return the script's words and lines, with a placeholder for each variable that depends on the task."""
        bash = shell.Shell(self.folder, {TASK_ID: placeholder("task")}, self.arguments)
        words: list[str] = []
        for line in self.lines:
            try:
                own = list(bash.exported.values()) if bash.assign(line.text) else bash.split(line.text)
                words += [*own, " ".join(own)]
            except ValueError:
                if match := re.match(r"(?:export +)?(\w+)=", line.text):
                    bash.variables[match[1]] = [placeholder(match[1].lower())]
        return words

    def reads_task_id(self, job: Job) -> bool:
        """Return whether a file that the job names, such as its program, mentions the array's variables."""
        paths = (self.folder / word for text in [*job.argv, *job.setup] for word in text.split())
        small = (path for path in paths if os.path.isfile(path) and path.stat().st_size < 1024**2)
        return any(b"SLURM_ARRAY_TASK" in path.read_bytes() for path in small)


class _NotSimple(Exception):
    def __init__(self, line: Line, reason: str) -> None:
        self.line, self.reason = line, reason


def _array_variables(tasks: list[int]) -> list[dict[str, str]]:
    """Return each task's ID, with the other variables that Slurm sets for an array."""
    if not tasks:
        return [{}]
    step = tasks[1] - tasks[0] if tasks[1:] else 1
    values = {"COUNT": len(tasks), "MIN": tasks[0], "MAX": tasks[-1], "STEP": step}
    shared = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()}
    return [{TASK_ID: str(task)} | shared for task in tasks]


def _read_jobs(script: _Script, path: Path, tasks: list[dict[str, str]], line: Line, result: Translation) -> list[Job]:
    """Return each task's command if the script is simple, and else jobs that run the script itself."""
    attempt = Translation()
    try:
        jobs = [script.read_job(variables, attempt) for variables in tasks]
        if len({(len(job.setup), *job.env) for job in jobs}) > 1:
            raise _NotSimple(line, "the tasks set different variables")
    except _NotSimple as error:
        result.note(error.line, f"each run runs the whole script, with {TASK_ID} set, since {error.reason}")
        argv = ["bash", os.path.relpath(path, script.folder), *script.arguments]
        return [Job(argv, setup=script.enter, env=dict(variables)) for variables in tasks]
    result.notes |= attempt.notes
    result.keys |= attempt.keys
    if len({tuple(job.texts) for job in jobs}) < len(jobs) or script.reads_task_id(jobs[0]):
        for job, variables in zip(jobs, tasks):
            job.env |= variables
    elif len(jobs) > 1:
        result.note(line, f"the runs differ by their arguments, and do not get {TASK_ID}")
    return jobs


def translate(project: Project, path: Path, given: Mapping[str, str]) -> Translation:
    """Translate a batch script. `given` holds long options of sbatch's command line, and the script's `args`."""
    text, file, result = read_text(path), project.display_path(path), Translation()
    options = _Options(text, file, {name: value for name, value in given.items() if name != "args"}, result)
    line = options.lines.get("array", Line(file, 0, ""))
    lines = list(shell.read_lines(text, file))
    arguments = given.get("args", "").split()
    _check_script(text, lines, line, "args" in given)
    tasks = _array_variables(options.tasks())
    resources = options.resources(any(re.search(r"\b(srun|mpirun|mpiexec)\b", other.text) for other in lines))
    script = _Script(project, lines, arguments)
    jobs = _read_jobs(script, path, tasks, line, result)
    for job, variables in zip(jobs, tasks):
        job.resources = resources
        job.variables = {name: value for name, value in job.variables.items() if not name.startswith("slurm_")}
        job.variables["task"] = variables.get(TASK_ID, "")
        refuse_placeholders(line, job.texts)
    job_table.add_jobs(result, line, jobs, script.templates())
    if not project.settings.backend:
        result.keys["backend"] = "slurm"
    options.add_time_limit()
    options.add_others()
    for other in lines:
        if re.match(r"""cd +["']?[/~$]""", other.text) and not any(other == noted for noted, _ in result.notes):
            result.note(other, "runs then work outside their own folder, where nothing is saved; remove this `cd`")
    return result


def _check_script(text: str, lines: list[Line], array: Line, has_arguments: bool) -> None:
    start = Line(array.file, 1, "")
    if not lines or re.match(r"#!(?!.*\b(ba)?sh\b)", text):
        raise start.error("this is not a bash script with commands", "start it with #!/bin/bash")
    for line in lines:
        if TASK_ID in line.text and not array.text:
            raise line.error("the script has no --array", "give it after the file's name, as in array=0-9")
        if re.search(r"\$\{?1\b(?!:?-)", re.sub(r"'[^']*'", "", line.text)) and not has_arguments:
            hint = "give them after the file's name, as in args='a b', or args= for none"
            raise line.error("the script takes arguments", hint)
