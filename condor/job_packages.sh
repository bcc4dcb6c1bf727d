#!/bin/bash
# Installs requirements into a folder, notes which Python they are for, and packs the folder.
# Usage: job_packages.sh [REQUIREMENTS [FOLDER [TARBALL]]]. With "" as REQUIREMENTS, the folder is packed as it is.
set -euo pipefail
requirements=${1-requirements.txt} folder=${2:-packages} tarball=${3:-packages.tar.gz}
export PATH HOME=${HOME:-$PWD} PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
unset PIP_TARGET

# The submitter's pip settings may name files that this machine does not have.
for name in "${!PIP_@}"; do
  [[ ${!name} != /* || -e ${!name} ]] || unset "$name"
done

mkdir -p "$folder"
[[ -z $requirements ]] || python3 -m pip install --target "$folder" --requirement "$requirements"

python3 - >"$folder/htsweep-platform.json" <<'PYTHON'
import json, platform
print(json.dumps({"python": platform.python_version(), "system": platform.system(),
                  "machine": platform.machine(), "libc": platform.libc_ver()[1]}))
PYTHON

if [[ -n ${HTSWEEP_WORKER:-} ]]; then
  # htsweep's packer uses every core, and ISA-L if it can be installed.
  fast=$(dirname "$HTSWEEP_WORKER")/fast-gzip
  [[ $(du -sm "$folder" | cut -f1) -lt 64 ]] || python3 -m pip install -q --target "$fast" isal || true
  PYTHONPATH=$fast python3 "$HTSWEEP_WORKER" pack "$folder" "$tarball"
else
  tar -c "$folder" | gzip -1 >"$folder/../.packing"
  mv "$folder/../.packing" "$tarball"
fi
echo "packed $tarball"
