"""Translating an HTCondor submit file."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from htsweep.config import site_profile
from htsweep.config.project import Project
from htsweep.importers import job_table, shell
from htsweep.importers.arithmetic import calculate
from htsweep.importers.job_table import Job
from htsweep.importers.star_wrapper import StarWrapper
from htsweep.importers.submit_language import Definition, Macros, SubmitFile, is_secret_variable, split_words
from htsweep.importers.translation import Line, Translation, placeholder, refuse_placeholders, refuse_secrets
from htsweep.model.errors import HtsweepError
from htsweep.util.files import read_text

# Keys are written here in lower case and without underscores, since HTCondor accepts most of them in both ways.
_SYNONYMS = {"args": "arguments", "env": "environment", "iwd": "initialdir", "stdin": "input"}
_SETTINGS = {
    "maxretries": "retries",
    "maxmaterialize": "max_parallel",
    "maxidle": "max_idle",
    "allowedexecuteduration": "timeout",
    "allowedjobduration": "timeout",
}
_RAW_KEYS = re.compile(
    r"my\..*|requirements|rank|priority|requiregpus|gpusm\w+|cudaversion|accountinggroup\w*|concurrencylimits\w*"
    r"|notification|notifyuser|niceuser|x509userproxy|usex509userproxy|use(oauthservices|scitokens)|request\w+"
)
_REASONS = {
    r"log|output|error|stream\w+": "htsweep keeps each run's logs; `htsweep logs` shows them",
    r"shouldtransferfiles|whentotransferoutput|transferexecutable|universe": "htsweep sets this itself",
    r"transferoutput\w+|outputdestination": "all that a run writes is saved in results/; `outputs` can limit that",
    r"periodic\w+|onexit\w+|retry\w+": "htsweep restarts jobs by its own rules; see `retries` and `recovery`",
    r"\w*checkpoint\w*": "a run that exits with 85 continues from all of its files",
    r"getenv": "jobs do not get your shell's variables; list those that they need under `env` or `secrets`",
    r"initialdir": "each sweep has its own folder in results/",
    r"(job)?batchname": "jobs are named after the sweep",
    r"request(memory|disk|cpus|gpus)": "only a number is translated; set `memory`, `disk`, `cpus` or `gpus`",
}
_UNKNOWN_KEY = "no job uses this; if it is a submit key that you need, put it under `submit`"


def _key(name: str) -> str:
    key = re.sub(r"^\+", "my.", name.lower()).replace("_", "")
    return _SYNONYMS.get(key, key)


def _format_size(text: str, unit: str) -> str:
    """Return a size with its unit. `unit` applies to a plain number, or to arithmetic."""
    number, letter = re.findall(r"(?is)(.*?)\s*(?:([kmgt])i?b?)?$", text)[0]
    amount, unit = calculate(number), letter.upper() or unit
    if amount <= 0:
        raise ValueError("a size must be above zero")
    return f"{math.ceil(amount / 1024)}MB" if unit == "K" else f"{amount:.12g}{unit}B"


class _JobReader:
    """Reads the keys of one job. `translated` collects the lines that have been used."""

    def __init__(self, project: Project, folder: Path, macros: Macros, result: Translation, translated: set[Line]):
        self.root, self.folder, self.macros = project.root, folder, macros
        self.result, self.translated = result, translated
        self.keys = {_key(definition.name): definition for definition in macros.definitions.values()}

    def get(self, key: str) -> str:
        if not (definition := self.keys.get(key)):
            return ""
        self.translated.add(definition.line)
        text = self.macros.expand(definition.value, definition.line).strip()
        return text if _RAW_KEYS.fullmatch(key) else _fill_match_macros(text, definition.line)

    def peek(self, key: str) -> str:
        """Return a key's value in lower case, without counting its line as translated."""
        definition = self.keys.get(key)
        return self.macros.expand(definition.value, definition.line).lower() if definition else ""

    def arguments(self) -> list[str]:
        return split_words(self.get("arguments"), self.keys["arguments"].line) if "arguments" in self.keys else []

    def read(self, line: Line) -> Job:
        transfers = self.peek("shouldtransferfiles") not in ("no", "false") and bool(
            self.peek("shouldtransferfiles") == "yes" or {"transferinputfiles", "transferoutputfiles"} & set(self.keys)
        )
        job = Job([], dict(self.macros.variables), self.resources(), env=self.environment())
        start = self.initial_folder()
        cwd = self.root if transfers else start
        if cwd != self.root:
            job.setup.append(f"cd {_quote(self._in_project(start))}")
        job.argv = self._command(line, job, cwd)
        if (stdin := self.get("input")) not in ("", os.devnull):
            job.argv = ["bash", "-c", 'exec "$@" <"$0"', os.path.basename(stdin) if transfers else stdin, *job.argv]
        for name in [*self.input_names(), stdin] if transfers else []:
            if name not in ("", os.devnull):
                self.add_input(job, name)
        return job

    def initial_folder(self) -> Path:
        return Path(os.path.normpath(self.folder / self.get("initialdir")))

    def input_names(self) -> list[str]:
        return [name.strip() for name in self.get("transferinputfiles").strip('"').split(",") if name.strip()]

    def _in_project(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def _command(self, line: Line, job: Job, cwd: Path) -> list[str]:
        if script := self.get("shell"):
            return ["sh", "-c", script]
        if not (name := self.get("executable")):
            raise line.error("these jobs have no `executable`", "name the program, even if it is in a container")
        path = Path(os.path.normpath(self.folder / name))
        is_installed = self.peek("transferexecutable") == "false" or any("image" in key for key in self.keys)
        if not os.path.isabs(name) and is_installed and not path.exists():
            return [name, *self.arguments()]
        if path.is_relative_to(self.root):
            name = os.path.relpath(path, cwd) if cwd.is_relative_to(self.root) else str(path)
        elif not os.path.isabs(name):
            job.inputs.append(str(path))
            name = os.path.relpath(self.root / path.name, cwd) if cwd.is_relative_to(self.root) else str(path)
        return [*shell.start_script(path, name), *self.arguments()]

    def add_input(self, job: Job, name: str) -> None:
        """Add an input. HTCondor puts it at the top of the job's folder, so it gets a link there if need be."""
        if "://" in name:
            job.inputs.append(name)
            return
        path = Path(os.path.normpath(self.initial_folder() / name))
        job.inputs.append(self._in_project(path))
        arrives_as = self._in_project(path) if path.is_relative_to(self.root) else path.name
        if self.get("preserverelativepaths").lower() == "true" and not os.path.isabs(name):
            if arrives_as != os.path.normpath(name):
                problem = f"{name} would not keep this path, since paths in a sweep start at the project's folder"
                raise self.keys["preserverelativepaths"].line.error(problem, f"run `htsweep init {self.folder}`")
        elif name.endswith("/") and arrives_as != ".":
            job.setup.append(f"ln -sf {_quote(arrives_as)}/* .")
        elif arrives_as != path.name:
            job.setup.append(f"ln -sf {_quote(arrives_as)} .")

    def resources(self) -> dict[str, str]:
        resources = {}
        for name, unit in (("memory", "M"), ("disk", "K"), ("cpus", ""), ("gpus", "")):
            if text := self.peek(f"request{name}"):
                with suppress(ValueError):
                    resources[name] = _format_size(text, unit) if unit else str(int(calculate(text)))
                    self.translated.add(self.keys[f"request{name}"].line)
        return resources

    def environment(self) -> dict[str, str]:
        if not (definition := self.keys.get("environment")):
            return {}
        line, text = definition.line, definition.value
        self.translated.add(line)
        for match in re.finditer(r"(\w+)='?\$ENV\(\1\)'?", definition.value):
            if is_secret_variable(match[1]):
                self.result.add_secret(line, match[1])
                text = text.replace(match[0], "")
        words = split_words(_fill_match_macros(self.macros.expand(text, line), line), line, ";")
        if not all(re.match(r"[A-Za-z_]\w*=", word) for word in words):
            raise line.error("`environment` holds a word that is not NAME=value", "write it as \"A=1 B='two words'\"")
        return self.result.without_secrets(line, dict(word.split("=", 1) for word in words))


def _quote(path: str) -> str:
    """Quote a path for bash, in the same way whether or not it holds placeholders."""
    return path if re.fullmatch(r"([\w./+-]|\{param\.\w+\})+", path) else shlex.quote(path)


def _fill_match_macros(text: str, line: Line) -> str:
    """Calculate each $$([...]). Any other $$() is known only once a job has a machine."""
    with suppress(ValueError):
        text = re.sub(r"\$\$\(\[(.*?)\]\)", lambda match: str(calculate(match[1])), text)
    if "$$(" in text:
        raise line.error(
            "$$() is filled in from a job's machine, which a sweep cannot do", "write a value in its place"
        )
    return text


class _Translator:
    def __init__(self, project: Project, file: SubmitFile) -> None:
        self.project, self.file = project, file
        self.result = Translation()
        self.translated: set[Line] = set()
        self.line = file.queues[0].line

    def reader(self, macros: Macros) -> _JobReader:
        return _JobReader(self.project, self.file.folder, macros, self.result, self.translated)

    def translate(self) -> Translation:
        readers = [self.reader(macros) for queue in self.file.queues for macros in queue.jobs()]
        if (universe := readers[0].peek("universe")) not in ("", "vanilla", "container", "docker"):
            hint = "a sweep runs jobs of the vanilla universe; for several machines, see the `nodes` setting"
            raise readers[0].keys["universe"].line.error(f"the {universe} universe is not translated", hint)
        if not self._add_wrapped_commands(readers[0]):
            jobs = [reader.read(self.line) for reader in readers]
            refuse_placeholders(self.line, (text for job in jobs for text in job.texts))
            job_table.add_jobs(self.result, self.line, jobs, self._templates())
        self._add_shared_keys(readers)
        self._note_other_lines()
        return self.result

    def _templates(self) -> list[str]:
        """Return the texts of a job whose variables are placeholders."""
        templates = []
        for queue in self.file.queues:
            variables = {name: placeholder(name) for name in next(queue.jobs()).variables}
            macros = _TemplateMacros(queue.macros.definitions, variables)
            with suppress(HtsweepError):
                templates += (
                    _JobReader(self.project, self.file.folder, macros, Translation(), set()).read(self.line).texts
                )
        return templates

    def _add_wrapped_commands(self, first: _JobReader) -> bool:
        """If the executable only runs a command with stars for its blanks, add the commands themselves."""
        path = self.file.folder / first.get("executable")
        wrapper = StarWrapper.read(path, self.project.display_path(path))
        if not wrapper or len(self.file.queues) > 1:
            return False
        (queue,) = self.file.queues
        jobs, seed_args = [], set()
        for item in queue.items:
            starred = {name: re.sub(r"\s+", "*", value) for name, value in item.items()}
            if next(iter(starred.values())).startswith("#"):
                self.result.note(queue.line, "the lines of the list that start with # are left out")
                continue
            reader = self.reader(queue.with_variables(starred | {"process": "{run}", "step": "{seed}"}))
            try:
                argv, appended = wrapper.command(reader.arguments())
            except (ValueError, HtsweepError):
                return False
            seed_args.add(tuple(appended))
            jobs.append(self._wrapped_job(reader, wrapper, argv))
        if len(seed_args) != 1:
            return False
        wrapper.add_jobs(self.result, queue, jobs, list(seed_args.pop()))
        return True

    def _wrapped_job(self, reader: _JobReader, wrapper: StarWrapper, argv: list[str]) -> Job:
        job = Job(argv, resources=reader.resources(), env=reader.environment())
        for name in reader.input_names():
            if wrapper.unpacks(os.path.basename(name)):
                reason = (
                    f"{name} is left out, since only the script unpacked it; list data that runs need under `inputs`"
                )
                self.result.note(reader.keys["transferinputfiles"].line, reason)
            else:
                reader.add_input(job, name)
        return job

    def _add_shared_keys(self, readers: list[_JobReader]) -> None:
        """Add the keys that a sweep has one value for."""
        for key, definition in {key: item for reader in readers for key, item in reader.keys.items()}.items():
            is_raw = _RAW_KEYS.fullmatch(key) and not re.fullmatch(r"request(memory|disk|cpus|gpus)", key)
            if not (is_raw or key in (*_SETTINGS, "containerimage", "dockerimage")):
                continue
            value, *others = {reader.get(key) for reader in readers}
            if others and key.endswith("image"):
                raise definition.line.error("the jobs have different images", "make a file for each, and import each")
            if others:
                self.result.note(definition.line, "the jobs have different values for this, and a sweep has one")
            elif value:
                refuse_secrets(definition.line, [f"{definition.name}={value}"])
                self._add_key(key, definition, value)

    def _add_key(self, key: str, definition: Definition, value: str) -> None:
        site = site_profile.load(self.project, self.project.settings)
        if key in _SETTINGS:
            with suppress(ValueError):
                value = str(int(calculate(value)))
            self.result.keys[_SETTINGS[key]] = value
        elif key == "dockerimage":
            self.result.section("environment")["container"] = "docker://" + value.removeprefix("docker://")
        elif key == "containerimage":
            path = os.path.normpath(self.file.folder / value).removeprefix(f"{self.project.root}/")
            self.result.section("environment")["container"] = value if "://" in value else path
        elif key == _key(site.job_length_key):
            self.result.keys["job_length"] = value.strip('"')
        else:
            self.result.section("submit")[definition.name] = value

    def _note_other_lines(self) -> None:
        in_effect = {item.line for queue in self.file.queues for item in queue.macros.definitions.values()}
        extended = {_key(item.name) for item in self.file.definitions if item.extends_itself}
        for definition in self.file.definitions:
            key, line = _key(definition.name), definition.line
            reason = next((reason for pattern, reason in _REASONS.items() if re.fullmatch(pattern, key)), "")
            is_macro = definition.name.lower() in self.file.references
            if line not in in_effect and not (is_macro and key in extended):
                self.result.note(line, "this has no effect: a later line replaces it, or no queue statement follows")
            elif line not in self.translated and (reason or not is_macro):
                self.result.note(line, reason or _UNKNOWN_KEY)
        for line in self.file.skipped:
            self.result.note(line, "the condition above this line does not hold")
        for line, name in self.file.macros.environment_uses.items():
            self.result.note(line, f"$ENV({name}) is replaced by the value that it has now")


class _TemplateMacros(Macros):
    """Macros for a job whose variables are placeholders. A text that calculates with them is left as it is."""

    def expand(self, text: str, line: Line, depth: int = 0) -> str:
        return super().expand(re.sub(r"\$(\$|\w+)\(", "(", text), line, depth)


def translate(project: Project, path: Path, given: Mapping[str, str]) -> Translation:
    """Translate a submit file. `given` holds the macros of condor_submit's command line."""
    text = read_text(path)
    # Paths start at the folder in which condor_submit is run: the current one, unless the executable is not there.
    names = re.findall(r"(?im)^\s*executable\s*=\s*([^/\s].*?)\s*$", text)
    candidates = (folder for folder in (Path.cwd(), path.parent) for name in names if os.path.exists(folder / name))
    folder = next(candidates, Path.cwd())
    return _Translator(project, SubmitFile(text, project.display_path(path), folder, given)).translate()
