#!/bin/bash
# On a host, in the folder of one version of htsweep: give it a Python. Versions share their libraries.
set -eu
unset PYTHONPATH PIP_USER PIP_TARGET

found=
for python in python3 python3.{14..9} python; do
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null && found=1 && break
done
[[ -n $found ]] || { echo "there is no Python 3.9 or later on its PATH"; exit 1; }

# Of two commands that install at once, the second finds it done.
exec 9>../lock
flock 9 2>/dev/null || true

libraries=../libraries-$({ "$python" -VV && cat requirements.txt; } | cksum | cut -d ' ' -f 1)
if [[ ! -e $libraries/ready || ! -x $libraries/bin/python ]]; then
  "$python" -m venv --clear "$libraries"
  "$libraries/bin/python" -m pip install -q --disable-pip-version-check --no-compile --prefer-binary -r requirements.txt
  touch "$libraries/ready"
fi

[[ -x env/bin/python ]] || "$python" -m venv --clear --without-pip env
packages=$(echo env/lib/python*/site-packages)
# The paths are relative, so that the user can move a project's copy with the installation in it.
printf '../../../../%s\n' lib "$libraries/${packages#env/}" >"$packages/htsweep.pth"
env/bin/python -E -c 'import htsweep.cli.host_agent'
touch ready
