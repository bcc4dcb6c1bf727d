"""Detect a crash that a shell hides: before a pipe, as in `python train.py | tee log`, in a job or mid-script.

`set -o pipefail` would change what a script does, and fail `yes | python train.py`. So bash only reports what happened,
through traps and a `wait` function that are set from $BASH_ENV, and every command keeps its exit status.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
from typing import TYPE_CHECKING

from . import process_table

if TYPE_CHECKING:
    TrapReport = tuple[int, str, list[int], list[str]]

TRAPS_FILE, SCRIPT_TEXT_FILE, REPORT_FILE = "pipes.sh", "pipes.text", "pipes.report"  # in the sandbox
_SHELLS = ("bash", "sh", "dash")
_INTERPRETER = r"(python[\d.]*|torchrun|accelerate|deepspeed|mpirun|julia|Rscript|java)\s"
_WRAPPER = r"(time|nohup|setsid|env|srun|stdbuf|timeout|nice|taskset|numactl|mpiexec|xvfb-run|\w+\ (run|exec))\s"
# A failure in a background job, or in a pipeline before the last, counts only for these programs (not `python -c`).
_PROGRAM = rf"(^|[\s/]){_INTERPRETER}|\.(py|sh)\b|(^|\s)\./|^\"?\$"
# Scripts often let a plain command fail, so such a failure counts only if the command is surely a program.
_SURELY_A_PROGRAM = rf"""(?x)(\w+=("[^"]*"|'[^']*'|[^\s(`]*)\s+)*
    ((\S*/)?{_WRAPPER}(.*\s)?)?
    ((\S*/)?{_INTERPRETER}|(\./|"?\$\S+\ (-\w+\ )*)\S+\.py\b)"""
_PYTHON_UTILITY = r"python[\d.]* (-c|-m pip|--version|-V)\b"
# In the script's last pipeline any failure counts, except of these utilities, as in `git log | tee notes`.
_UTILITY = r"([efz]?grep|rg|diff|cmp|git|ls|find|du|df|cat|tail|head|ps|which|pip3?|conda|nvidia-smi|nvcc)\b"
_CLOSES_PIPE_EARLY = r"head\b|grep\s+-\w*[qm]"  # these close the pipe early, and a Python writer then exits with 1

# Each report is four fields that end in NUL: a step count, its kind, exit statuses, and their commands.
# The kinds are a "pipe" and the "last" pipe; a background job that "started", a failed "job", and an "awaited" one,
# whose status `wait` returned; a "kill"; and a failed command. That is a "step" of the run's own shell, or one in a
# "subshell" or further script. If a subshell goes on after it, a "substep" follows, whose count is the subshell's id.
# The traps must not use `=~`, which would overwrite the script's BASH_REMATCH.
_TRAPS = r"""
__htsweep_report() {
  local IFS=$'\n'
  printf '%s\0' "$__htsweep_step" "$1" "$2" "${*:3}" >>"$HTSWEEP_PIPES"
}
__htsweep_watch() {
  case ${FUNCNAME[1]-} in __htsweep_* | wait | kill) return 0 ;; esac
  local when=$1 IFS=' ' options=$- job ends_a_job=''
  set +u; job=$!; [[ $options != *u* ]] || set -u
  set -- "${@:2:$#-2}"  # the last argument only keeps $_ as it was
  if (($# > 1)) && [[ $* == *[1-9]* && ! -o pipefail ]]; then
    __htsweep_report "$when" "$*" "${__htsweep_recent[@]: -$#}"
  fi
  # A pipeline has the status of its last command, so it is filed under that one's process.
  [[ $__htsweep_job_lines == *\|"${BASH_COMMAND// /}"\&[^\&\>]* ]] && ends_a_job=1
  if [[ $job != "$__htsweep_job" && ! $ends_a_job && ${__htsweep_recent[9]} != *[\<\>]\(* ]]; then
    __htsweep_jobs[job]=${__htsweep_recent[9]}
    [[ ! -o pipefail || ! $__htsweep_piped ]] || __htsweep_jobs[job]=${__htsweep_recent[8]}
    __htsweep_started=${__htsweep_recent[9]}
    __htsweep_report started 0 ''
  fi
  # After the start of a job, these commands are no work of the script's own.
  case ${__htsweep_recent[9]} in
    "${__htsweep_started-}" | sleep\ * | echo* | printf\ * | disown* | exit* | date* | *=\$!) ;;
    *) __htsweep_started='' ;;
  esac
  if [[ $when == last && ${__htsweep_started-} ]]; then
    __htsweep_report started 0 "${__htsweep_kinds[0]}"
  fi
  __htsweep_job=$job __htsweep_piped=$ends_a_job
  # Only with pipefail does a background pipeline's status tell of a crash in it, so that is on while one is started.
  ((__htsweep_lent == 0)) || set +o pipefail
  __htsweep_lent=0
  if [[ $ends_a_job && $BASH_COMMAND == 'tee '* && ! -o pipefail ]]; then
    set -o pipefail
    __htsweep_lent=1
  fi
  case $BASH_COMMAND in *'kill -0'*) ;; *'kill '* | 'killall '*) __htsweep_killing ;; esac
  if ((BASH_SUBSHELL != __htsweep_level)); then
    __htsweep_level=$BASH_SUBSHELL __htsweep_jobs=() __htsweep_failure=()
    trap '{ __htsweep_leave "$?" "${PIPESTATUS[@]}"; } 2>/dev/null' EXIT
  fi
  __htsweep_step=$((__htsweep_step + 1))
  local __htsweep_command=${BASH_COMMAND//$'\n'/ }
  case $__htsweep_command in *__htsweep_* | *'{FUNCNAME-}'*) return 0 ;; esac  # bash 4 shows our traps' own commands
  [[ $__htsweep_command != 'return 0' || $BASH_VERSION != 3.* ]] || return 0  # and bash 3.2 their `return 0`
  if [[ $__htsweep_command == "${__htsweep_recent[9]}" ]]; then
    __htsweep_repeats=$((__htsweep_repeats + 1))
    return 0
  fi
  ((${#__htsweep_failure[@]} == 0)) ||  # bash 3.2, which macOS has, lacks BASHPID
    printf '%s\0' "${BASHPID-$(exec /bin/sh -c 'echo $PPID')}" substep "${__htsweep_failure[@]}" >>"$HTSWEEP_PIPES"
  __htsweep_recent=("${__htsweep_recent[@]:1}" "$__htsweep_command") __htsweep_repeats=0 __htsweep_failure=()
}
__htsweep_error() {
  ((__htsweep_repeats < 2)) || return 0  # it is in a trap of the script's, where bash repeats the last command's name
  [[ ! -o pipefail || $2 != 'tee '* || $# != 5 ]] || set -- "$3" "${__htsweep_recent[8]}"
  __htsweep_report "${__htsweep_kinds[BASH_SUBSHELL]-subshell}" "$1" "$2"
  if [[ ${__htsweep_kinds[0]} == step && $BASH_SUBSHELL != 0 ]]; then __htsweep_failure=("$1" "$2"); fi
}
__htsweep_killing() {
  __htsweep_kills=1
  __htsweep_report kill 0 ''
}
__htsweep_leave() {
  (($1 == 0)) || __htsweep_report subshell "$1" "${__htsweep_recent[9]}"
  (($# < 3)) || [[ ${*:2} != *[1-9]* || -o pipefail ]] || __htsweep_report pipe "${*:2}" "${__htsweep_recent[@]: 1-$#}"
}
__htsweep_ended() {
  ((${#__htsweep_jobs[@]})) || return 0
  for __htsweep_pid in "${!__htsweep_jobs[@]}"; do
    builtin kill -0 "$__htsweep_pid" || builtin wait "$__htsweep_pid" || __htsweep_failed job "$?"
  done
}
__htsweep_failed() {
  (($2 == 0 || $2 == 127 || ($2 > 128 && __htsweep_kills))) ||
    __htsweep_report "$1" "$2" "${__htsweep_jobs[__htsweep_pid]-}"
  unset '__htsweep_jobs[__htsweep_pid]'
}
kill() {
  local __htsweep_target IFS=' '
  [[ " $* " == *' -0 '* ]] || for __htsweep_target; do
    [[ $__htsweep_target == *[![:digit:]]* ]] || unset '__htsweep_jobs[__htsweep_target]'
    __htsweep_killing
  done
  builtin kill "$@"
}
wait() {
  __htsweep_awaited=("$@") __htsweep_unseen=()  # the second holds the jobs whose statuses `wait` does not return
  if (($# == 0)); then
    ((${#__htsweep_jobs[@]} == 0)) || __htsweep_unseen=("${!__htsweep_jobs[@]}")
  elif [[ $* != *[![:digit:][:space:]]* ]]; then
    __htsweep_unseen=("${@:1:$#-1}") __htsweep_awaited=("${@:$#}")
  fi
  set -- ${__htsweep_arguments[@]+"${__htsweep_arguments[@]}"}  # a trap that runs meanwhile needs the script's own
  [[ -o pipefail ]] || { set -o pipefail; __htsweep_lent=1; }  # bash 4 goes by the option as it is now
  for __htsweep_pid in ${__htsweep_unseen[@]+"${__htsweep_unseen[@]}"}; do
    builtin wait "$__htsweep_pid" && __htsweep_status=0 || __htsweep_status=$?
    ! builtin kill -0 "$__htsweep_pid" 2>/dev/null || return "$__htsweep_status"  # a signal ended the wait
    __htsweep_failed job "$__htsweep_status"
  done
  builtin wait ${__htsweep_awaited[@]+"${__htsweep_awaited[@]}"} && __htsweep_status=0 || __htsweep_status=$?
  ((__htsweep_status != 141 || ! __htsweep_lent)) || __htsweep_status=0  # the SIGPIPE of `yes | python train.py`
  ((${#__htsweep_jobs[@]} == 0)) || for __htsweep_pid in "${!__htsweep_jobs[@]}"; do
    [[ ${__htsweep_awaited-} == "$__htsweep_pid" || ${__htsweep_awaited-} == [-%]* ]] || continue
    builtin kill -0 "$__htsweep_pid" 2>/dev/null || __htsweep_failed awaited "$__htsweep_status"
  done
  return "$__htsweep_status"
}
__htsweep_step=0 __htsweep_job='' __htsweep_jobs=() __htsweep_level=0 __htsweep_kills=0
__htsweep_lent=0 __htsweep_piped='' __htsweep_job_lines='' __htsweep_failure=() __htsweep_repeats=0
while IFS= read -r __htsweep_line; do  # those that may start a pipeline as a job, without their spaces
  __htsweep_line=${__htsweep_line// /}
  [[ $__htsweep_line != *\|*\&* ]] || __htsweep_job_lines+="${__htsweep_line//|&/|};"
done <<<"$__htsweep_text"
__htsweep_recent=('' '' '' '' '' '' '' '' '' '')
set -o functrace
trap '{ __htsweep_watch last "${PIPESTATUS[@]}" ""; __htsweep_ended; } 2>/dev/null' EXIT
trap '{
  __htsweep_statuses=("${PIPESTATUS[@]}" "$_")
  [[ ${FUNCNAME-} == wait ]] || __htsweep_arguments=("$@")
  __htsweep_watch pipe "${__htsweep_statuses[@]}"
} 2>/dev/null' DEBUG RETURN
"""
# This applies to the command's own shell and the project's scripts. A script with no pipe, job or trap needs only ERR.
_PREAMBLE = r"""
[[ -z ${HTSWEEP_BASH_ENV-} ]] || . "$HTSWEEP_BASH_ENV"
__htsweep_text='' __htsweep_kinds=(subshell)
[[ ! -f $0 || ( $0 == /* && $0 != "${HTSWEEP_PIPES%/*}"/* ) ]] || __htsweep_text=$(<"$0")
if [[ $HTSWEEP_FIRST_SHELL ]]; then
  HTSWEEP_FIRST_SHELL=''
  printf '\n%s' "$__htsweep_text" >>"${HTSWEEP_PIPES%.*}.text"  # which bash 4 needs, as it does not yet know its $0
  __htsweep_text=$(<"${HTSWEEP_PIPES%.*}.text") __htsweep_kinds=(step)
fi
[[ -n $__htsweep_text ]] || return 0
[[ $BASH_VERSION != 3.* || $__htsweep_text != *PIPESTATUS* ]] || return 0  # in bash 3.2, every trap overwrites it
__htsweep_error() { printf '%s\0' 0 "${__htsweep_kinds[BASH_SUBSHELL]-subshell}" "$1" "$2" >>"$HTSWEEP_PIPES"; }
if [[ $__htsweep_text != *trap*ERR* ]]; then
  set -o errtrace
  trap '{ __htsweep_error "$?" "$BASH_COMMAND" "${PIPESTATUS[@]}" "$_"; } 2>/dev/null' ERR  # $_ stays as it was
fi
__htsweep_sign='[^|]\|[^|]|[^&<>]&([^&>]|$)|trap '
[[ $__htsweep_text =~ $__htsweep_sign ]] || return 0
"""
_LOCATIONS = {"job": ", in the background", "step": ", in the middle of the script"}
_TIMED_OUT = (124, 128 + signal.SIGKILL)  # of `timeout`, which a script may use to end a program


def install_traps(argv: list[str], cwd: str, env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Write the traps, and return the command to start and the variables that make its shell load them.

    A command that is not a shell or a shell script is returned unchanged, with no variables.
    """
    start = 0
    if re.match(rf"(\S*/)?{_WRAPPER}", " ".join(argv)):
        start = next((index for index, argument in enumerate(argv) if index and _is_wrapped_program(argument, cwd)), 0)
    shell, script = _find_shell(argv[start], cwd)
    if not shell:
        return argv, {}
    text = _command_text(argv[start:], cwd)
    if shell != "bash" and re.search(r"[|&;\n]", text) and shutil.which("bash"):
        echo_reads_escapes = sys.platform == "darwin" or os.path.realpath(shutil.which(shell) or "").endswith("dash")
        options = ["-O", "expand_aliases", *["-O", "xpg_echo"] * echo_reads_escapes]
        argv = [*argv[:start], "bash", *options, *script, *argv[start + 1 :]]
    files = {TRAPS_FILE: _PREAMBLE + _TRAPS, SCRIPT_TEXT_FILE: text.replace("\0", ""), REPORT_FILE: ""}
    for name, content in files.items():
        with open(name, "wb") as stream:
            stream.write(content.encode(errors="replace"))
    return argv, {
        "BASH_ENV": os.path.abspath(TRAPS_FILE),
        "HTSWEEP_BASH_ENV": env.get("BASH_ENV", ""),
        "HTSWEEP_PIPES": os.path.abspath(REPORT_FILE),
        "HTSWEEP_FIRST_SHELL": "1",
    }


def _is_wrapped_program(argument: str, cwd: str) -> bool:
    """Return whether an argument of a wrapper such as `env` is the shell or interpreter that it starts."""
    if "=" in argument:
        return False
    return bool(_find_shell(argument, cwd)[0] or re.match(rf"(\S*/)?{_INTERPRETER}", f"{argument} "))


def _read(path: str, size: int) -> str:
    try:
        with open(path, errors="replace") as stream:
            return stream.read(size)
    except OSError:
        return ""


def _find_shell(program: str, cwd: str) -> tuple[str, list[str]]:
    """Return the shell that a program is or that its #! line names, and the arguments that the line adds."""
    if os.path.basename(program) in _SHELLS:
        return os.path.basename(program), []
    path = os.path.join(cwd, program)
    first_line = _read(path, 200).partition("\n")[0] if "/" in program and os.access(path, os.X_OK) else ""
    match = re.fullmatch(rf"#!.*[/ ]({'|'.join(_SHELLS)})( +-\w+)? *", first_line)
    return (match[1], [*(match[2] or "").split(), program]) if match else ("", [])


def _command_text(argv: list[str], cwd: str) -> str:
    """Return the arguments, and the text of the script that they name."""
    paths = [os.path.join(cwd, argument) for argument in argv[os.path.basename(argv[0]) in _SHELLS :]]
    return " ".join([*argv, next((_read(path, 1024**2) for path in paths if os.path.isfile(path)), "")])


def _read_reports(variables: dict[str, str]) -> list[TrapReport]:
    fields = _read(variables["HTSWEEP_PIPES"], -1).split("\0") if variables else []
    reports = []
    for start in range(0, len(fields) - 3, 4):
        step, kind, statuses, commands = fields[start : start + 4]
        reports.append((int(step), kind, list(map(int, statuses.split())), commands.split("\n")))
    return reports


def jobs_started(variables: dict[str, str]) -> list[bool]:
    """Return a flag for each job started with `&`: whether that was the last action of the run's own shell.

    A script that kills something has dealt with the jobs that it started until then, so these jobs are ignored.
    """
    jobs: list[bool] = []
    for _, kind, _, shell in _read_reports(variables):
        if kind == "started":
            jobs.append(shell == ["step"])
        elif kind == "kill":
            jobs.clear()
    return jobs


def _is_a_program(command: str) -> bool:
    is_utility = re.search(_PYTHON_UTILITY, command) or re.match(_UTILITY, command)
    return bool(re.search(_PROGRAM, command)) and not is_utility


def _is_an_ignored_crash(command: str, status: int, subshell_status: int | None) -> bool:
    """Return whether a failed command is a crash, although the run's own shell went on and exited with 0."""
    if not _is_a_program(command) or ("timeout " in command and status in _TIMED_OUT):
        return False
    if not (re.match(_SURELY_A_PROGRAM, command) or status == subshell_status):
        return False
    return not re.search(r"\$\{?\?|set\+e", _read_script())


def _read_script() -> str:
    """Return the run's own script without spaces, `echo` and `printf`. Printing a status does not handle it."""
    return re.sub(r"\b(echo|printf)\b[^;&|\n]*| ", "", _read(SCRIPT_TEXT_FILE, 4 * 1024**2))


def _handles_pipe(last_command: str) -> bool:
    return bool(re.search(rf"PIPESTATUS|\|{re.escape(last_command.replace(' ', ''))}\|\|(true|:)", _read_script()))


def _without_monitors(reports: list[TrapReport]) -> list[TrapReport]:
    """Drop the failures of subshells that may be monitors: they still run, or the script may have killed them."""
    kills = any(kind == "kill" for _, kind, _, _ in reports)
    return [item for item in reports if item[1] != "substep" or not (kills or process_table.exists(item[0]))]


def find_failure(variables: dict[str, str]) -> tuple[int, str] | None:
    """Return the exit status of a command that failed unnoticed, and a phrase that says where."""
    previous, subshell_status, awaited = None, None, {}
    for step, kind, statuses, commands in _without_monitors(_read_reports(variables)):
        if kind == "subshell":  # it counts only if its status then turns up as that of a pipe, job or step
            subshell_status = statuses[0] if _is_a_program(commands[0]) else None
            continue
        if kind == "awaited":
            awaited[statuses[0]] = commands[0]
            continue
        if kind in ("step", "substep"):
            is_wait = re.search("__htsweep_status|^return 0$", commands[0])  # bash 3.2 shows the second
            command = awaited.get(statuses[0], "") if is_wait else commands[0]
            if _is_an_ignored_crash(command, statuses[0], subshell_status):
                return statuses[0], _LOCATIONS["step"]
            continue
        # Until a pipeline has ended, bash goes on showing the statuses of the one before it.
        is_stale, previous = previous == (step - 1, statuses), (step, statuses)
        if kind == "pipe" and (is_stale or re.match(_CLOSES_PIPE_EARLY, commands[-1])):
            continue
        if kind in ("pipe", "last") and _handles_pipe(commands[-1]):
            continue
        for status, command in zip(statuses if kind == "job" else statuses[:-1], commands):
            matters = _is_a_program(command) or (kind == "last" and not re.match(_UTILITY, command))
            if (matters or status == subshell_status) and status not in (0, 128 + signal.SIGPIPE):
                return status, _LOCATIONS.get(kind, ", before a pipe")
    return None
