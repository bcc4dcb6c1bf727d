"""Noticing a crash that a shell hides: one before a pipe, as in `python train.py | tee log`, or in a background job.

`set -o pipefail` would change what a script does, and fail `yes | python train.py`. So bash only reports what happened,
through traps that are set from $BASH_ENV, and the script runs as it always did.
"""

from __future__ import annotations

import os
import re
import shutil
import signal

SCRIPT, REPORT = "pipes.sh", "pipes.report"  # in the sandbox
_SHELLS = ("bash", "sh", "dash")
# A failure in the middle of a script counts only if it is of such a command. `git log | tee notes` may well fail.
_PROGRAM = r"(^|[\s/])(python[\d.]*|torchrun|accelerate|deepspeed|mpirun|julia|Rscript|java)\s|\.(py|sh)\b|^\./|^\"?\$"
_NO_MATCH = r"[efz]?grep\s|rg\s|diff\s|cmp\s"  # their status 1 is an answer
_READS_THE_START = r"head\b|grep\s+-\w*[qm]"  # whatever writes to these is cut off, and Python then exits with 1

# Each report is four fields that end in NUL: a step count, "last", "job" or nothing, exit statuses, and their commands.
_TRAPS = r"""
__htsweep_report() {
  local IFS=$'\n'
  printf '%s\0' "$__htsweep_step" "$1" "$2" "${*:3}" >>"$HTSWEEP_PIPES"
}
__htsweep_watch() {
  [[ ${FUNCNAME[1]-} != __htsweep_* && ${FUNCNAME[1]-} != wait ]] || return 0
  local when=$1 IFS=' ' options=$- job
  set +u; job=$!; [[ $options != *u* ]] || set -u
  set -- "${@:2:$#-2}"  # the last argument only keeps $_ as it was
  if (($# > 1)) && [[ $* == *[1-9]* && ! -o pipefail ]]; then
    __htsweep_report "$when" "$*" "${__htsweep_recent[@]: -$#}"
  fi
  [[ $job == "$__htsweep_job" || ${__htsweep_recent[9]} == *[\<\>]\(* ]] || __htsweep_jobs[job]=${__htsweep_recent[9]}
  __htsweep_job=$job
  case $BASH_COMMAND in 'kill -0'*) ;; 'kill '* | 'pkill '* | 'killall '*) __htsweep_jobs=() ;; esac
  if ((BASH_SUBSHELL != __htsweep_level)); then
    __htsweep_level=$BASH_SUBSHELL __htsweep_jobs=()
    trap '{ __htsweep_watch "" "${PIPESTATUS[@]}" ""; } 2>/dev/null' EXIT
  fi
  __htsweep_step=$((__htsweep_step + 1))
  local command=${BASH_COMMAND//$'\n'/ }
  [[ $command == "${__htsweep_recent[9]}" ]] || __htsweep_recent=("${__htsweep_recent[@]:1}" "$command")
}
__htsweep_ended() {
  ((${#__htsweep_jobs[@]})) || return 0
  for __htsweep_pid in "${!__htsweep_jobs[@]}"; do
    kill -0 "$__htsweep_pid" || builtin wait "$__htsweep_pid" || __htsweep_failed "$?"
  done
}
__htsweep_failed() { (($1 == 127)) || __htsweep_report job "$1" "${__htsweep_jobs[__htsweep_pid]-}"; }
wait() {
  __htsweep_awaited=("$@")
  set -- ${__htsweep_arguments[@]+"${__htsweep_arguments[@]}"}  # a trap that runs meanwhile needs the script's own
  if ((${#__htsweep_awaited[@]})); then
    __htsweep_jobs=()  # the script looks at their statuses itself
    builtin wait "${__htsweep_awaited[@]}"
    return
  fi
  ((${#__htsweep_jobs[@]} == 0)) || for __htsweep_pid in "${!__htsweep_jobs[@]}"; do
    builtin wait "$__htsweep_pid" && continue || __htsweep_status=$?
    ! kill -0 "$__htsweep_pid" 2>/dev/null || return "$__htsweep_status"  # a signal ended the wait
    __htsweep_failed "$__htsweep_status"
  done
  __htsweep_jobs=()
  builtin wait
}
__htsweep_step=0 __htsweep_job='' __htsweep_jobs=() __htsweep_level=0 __htsweep_recent=('' '' '' '' '' '' '' '' '' '')
set -o functrace
trap '{ __htsweep_watch last "${PIPESTATUS[@]}" ""; __htsweep_ended; } 2>/dev/null' EXIT
trap '{
  __htsweep_statuses=("${PIPESTATUS[@]}" "$_")
  [[ ${FUNCNAME-} == wait ]] || __htsweep_arguments=("$@")
  __htsweep_watch "" "${__htsweep_statuses[@]}"
} 2>/dev/null' DEBUG RETURN
"""
# It applies to the command's own shell and to the project's scripts, and only if they have a pipe or a background job.
_START = r"""
[[ -z ${HTSWEEP_BASH_ENV-} ]] || . "$HTSWEEP_BASH_ENV"
[[ $PPID == "$HTSWEEP_PIPES_PARENT" || ( -f $0 && ( $0 != /* || $0 == "${HTSWEEP_PIPES%/*}"/* ) ) ]] || return 0
__htsweep_text=${BASH_EXECUTION_STRING-'x|x'} __htsweep_sign='[^|]\|[^|]|[^&<>]&([^&>]|$)'
[[ -n ${BASH_EXECUTION_STRING-} || ! -f $0 ]] || __htsweep_text=$(<"$0")
[[ $__htsweep_text =~ $__htsweep_sign ]] || return 0
"""


def watched(argv: list[str], cwd: str, env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the command to start, and the variables that make its shell report. Any other program gets none."""
    start = 0
    if argv[0] == "env":
        start = next((index for index, word in enumerate(argv) if index and "=" not in word), 0)
    shell, script = _shell_of(argv[start], cwd)
    if not shell:
        return argv, {}
    if shell != "bash" and re.search(r"[|&]", _text_of(argv[start:], cwd)) and shutil.which("bash"):
        is_dash = os.path.realpath(shutil.which(shell) or "").endswith("dash")  # whose echo reads escapes
        argv = [*argv[:start], "bash", *["-O", "xpg_echo"] * is_dash, *script, *argv[start + 1 :]]
    for name, text in ((SCRIPT, _START + _TRAPS), (REPORT, "")):
        with open(name, "w") as stream:
            stream.write(text)
    return argv, {
        "BASH_ENV": os.path.abspath(SCRIPT),
        "HTSWEEP_BASH_ENV": env.get("BASH_ENV", ""),
        "HTSWEEP_PIPES": os.path.abspath(REPORT),
        "HTSWEEP_PIPES_PARENT": str(os.getpid()),
    }


def _read(path: str, size: int) -> str:
    try:
        with open(path, errors="replace") as stream:
            return stream.read(size)
    except OSError:
        return ""


def _shell_of(program: str, cwd: str) -> tuple[str, list[str]]:
    """Return the shell that a program is, or that its #! line names; and then the arguments which that line gives."""
    if os.path.basename(program) in _SHELLS:
        return os.path.basename(program), []
    path = os.path.join(cwd, program)
    first = _read(path, 200).partition("\n")[0] if "/" in program and os.access(path, os.X_OK) else ""
    found = re.fullmatch(rf"#!.*[/ ]({'|'.join(_SHELLS)})( +-\w+)? *", first)
    return (found[1], [*(found[2] or "").split(), program]) if found else ("", [])


def _text_of(argv: list[str], cwd: str) -> str:
    """Return the arguments, with the text of those that are scripts."""
    paths = [os.path.join(cwd, word) for word in argv[:3]]
    return " ".join([*argv, *(_read(path, 1024**2) for path in paths if os.path.isfile(path))])


def failure(variables: dict[str, str]) -> tuple[int, str] | None:
    """Return the exit status of a command that failed unnoticed, and words for where it did."""
    fields = _read(variables["HTSWEEP_PIPES"], -1).split("\0") if variables else []
    previous = None
    for step, when, listed, lines in zip(*[iter(fields)] * 4):
        statuses, commands = list(map(int, listed.split())), lines.split("\n")
        # Until a pipeline has ended, bash goes on showing the statuses of the one before it.
        is_stale, previous = previous == (int(step) - 1, listed) and not when, (int(step), listed)
        if is_stale or (not when and re.match(_READS_THE_START, commands[-1])):
            continue
        for status, command in zip(statuses if when == "job" else statuses[:-1], commands):
            matters = re.search(_PROGRAM, command) or (when == "last" and not re.match(_NO_MATCH, command))
            if matters and status not in (0, 128 + signal.SIGPIPE):
                return status, ", in the background" if when == "job" else ", before a pipe"
    return None
