#!/bin/bash
# ./submit.sh NAME [SEEDS] [flags] is the same as `htsweep submit NAME [SEEDS] [flags]`.
cd "$(dirname "$0")" || exit 2
command -v htsweep >/dev/null && exec htsweep submit "$@"
[[ -x .venv/bin/htsweep ]] && exec .venv/bin/htsweep submit "$@"
python3 -c "import htsweep" 2>/dev/null && exec python3 -m htsweep submit "$@"
echo "error: htsweep is not installed here; activate the environment that has it" >&2
exit 2
