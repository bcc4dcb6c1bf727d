#!/bin/bash
# ./submit.sh NAME [SEEDS] [flags] is the same as `htsweep submit NAME [SEEDS] [flags]`.
cd "$(dirname "$0")" || exit 2
command -v htsweep >/dev/null && exec htsweep submit "$@"
[[ -x .venv/bin/htsweep ]] && exec .venv/bin/htsweep submit "$@"
exec python3 -m htsweep submit "$@"
