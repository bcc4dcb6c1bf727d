# shellcheck shell=bash
# What condor-pool, slurm-cluster and cgroup-guest share: their versions, their place, and how they are installed.
#
# A rig is a set of Debian packages that is unpacked into the folder $PREFIX, with the C library of its own Debian release.
# So several versions can be side by side on Debian 12, and none of them starts a service or changes the system's libraries.

export RIG_PREFIX=${RIG_PREFIX:-/opt} CONDOR_SUITE=${CONDOR_SUITE:-forky} SLURM_SUITE=${SLURM_SUITE:-trixie}
RIG_USER=researcher
LIBRARIES=usr/lib/$(uname -m)-linux-gnu

fail() {
  echo "${0##*/}: $*" >&2
  exit 2
}

usage() {
  sed -n '2,/^set /{/^#/s/^# \?//p}' "$0"
  exit 2
}

in_guest() { [[ -e /run/cgroup-guest ]]; }

# In cgroup-guest the daemons are root, as at a real site. This runs a command as an ordinary user beside them.
as_rig_user() {
  USER=$RIG_USER LOGNAME=$RIG_USER HOME=/mnt/home setpriv --reuid="$RIG_USER" --regid="$RIG_USER" --init-groups "$@"
}

# Each rig defines `version`, which runs its programs. So a rig whose programs do not start counts as not installed.
is_installed() { [[ -e $PREFIX/.complete ]] && version >/dev/null 2>&1; }

require_installed() { is_installed || fail "nothing that works is installed in $PREFIX; run '$0 install' as root"; }

# install_rig PACKAGE...: install these packages on the system, then call the rig's `build`, unless the rig already works.
install_rig() {
  [[ $(id -u) == 0 ]] || fail "only root can install it"
  id "$RIG_USER" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash --password '*' "$RIG_USER"
  ! is_installed || return 0
  umask 022
  apt-get update -qq
  # The keyring of an early Debian 12 lacks the keys of later releases.
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends debian-archive-keyring patchelf "$@" >/dev/null
  rm -rf "${PREFIX:?}"/{.complete,root}
  mkdir -p "$PREFIX/root/usr/lib"
  ln -s usr/lib "$PREFIX/root/lib"  # Debian 12's packages have files in both
  downloads=$(mktemp -d)
  trap 'rm -rf "$downloads"' EXIT
  build
  version || fail "the programs in $PREFIX do not start"
  touch "$PREFIX/.complete"
}

# apt_get SUITE ARGUMENT...: run apt-get on one Debian release, as if no package were installed.
apt_get() {
  local state=$downloads/$1 mirror
  local options=(-qq -o "Dir::Etc::SourceList=$state/sources" -o Dir::Etc::SourceParts=/nonexistent
    -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    -o "Dir::Cache::Archives=$state/archives" -o APT::Sandbox::User=root -o Debug::NoLocking=true -o Acquire::Retries=3)
  if [[ ! -d $state ]]; then
    mkdir -p "$state"/{lists,archives}/partial
    : >"$state/status"
    # shellcheck disable=SC2016  # $(REPO_URI) is apt's own placeholder
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sort -u | sed -n 1p)
    [[ -n $mirror ]] || fail "it is made of Debian's packages, and apt has no Debian mirror"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >"$state/sources"
    apt-get "${options[@]}" update || return
  fi
  (cd "$state/archives" && apt-get "${options[@]}" "${@:2}" >/dev/null)
}

# unpack SUITE PACKAGE...: unpack the packages, and all that they depend on.
unpack() {
  local suite=$1 download=(install -y --download-only --no-install-recommends "${@:2}")
  if ! apt_get "$suite" "${download[@]}"; then
    # Until forky is released, Debian removes a package from it for as long as the package has a serious bug.
    [[ $suite == forky ]] || fail "could not get ${*:2} from Debian's $suite"
    echo "${0##*/}: could not get ${*:2} from Debian's forky; trying sid" >&2
    suite=sid
    apt_get "$suite" "${download[@]}" || fail "could not get ${*:2} from Debian's sid"
  fi
  extract "$suite"
}

# unpack_alone SUITE PACKAGE: unpack one package, without what it depends on.
unpack_alone() {
  apt_get "$1" download "$2"
  extract "$1"
}

extract() {
  local package
  for package in "$downloads/$1"/archives/*.deb; do
    dpkg --fsys-tarfile "$package" | tar -xv --keep-directory-symlink -C "$PREFIX/root" >"$downloads/$(dpkg -f "$package" Package).list"
    rm "$package"
  done
}

# Print the files that were unpacked from one package.
files_of() { cut -c 2- "$downloads/$1.list" | while read -r file; do echo "$PREFIX/root$file"; done; }

# relink FOLDER FILE...: make programs load the rig's libraries, and those in FOLDER. Other files are ignored.
relink() {
  local libraries=$PREFIX/root/$LIBRARIES file
  local loader=("$libraries"/ld-linux*.so.*)
  for file in "${@:2}"; do
    [[ -f $file && ! -L $file ]] || continue
    patchelf --print-interpreter "$file" >/dev/null 2>&1 || continue
    patchelf --set-interpreter "${loader[0]}" "$file"
    patchelf --force-rpath --set-rpath "$libraries:$1" "$file"
  done
}

# A library that has a search path of its own would ignore the one that `relink` gave its program.
remove_search_paths() {
  local file
  for file; do [[ -L $file ]] || patchelf --remove-rpath "$file"; done
}
