#!/usr/bin/env bash
# Installs or upgrades headroom as a systemd service. Safe to run again: settings and history are kept.
set -euo pipefail
umask 022

usage="usage: install.sh [SOURCE]
       install.sh --command PATH

SOURCE is a checkout, a wheel or a git URL; by default, the wheel or the checkout that came with this script.
--command uses a headroom that is already installed, in place of a new virtual environment.
PYTHON names the interpreter, and pip's own variables, such as PIP_FIND_LINKS, apply."

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
prefix=/opt/headroom
settings=/etc/headroom/headroom.yaml
unfinished=""
trap '[[ -z $unfinished ]] || rm -rf "$unfinished"' EXIT

refuse() {
  echo "install.sh: $*" >&2
  exit 2
}

# The service is not root, so a Python under /root, as pyenv's or uv's may be, would not start.
unprivileged() {
  setpriv --reuid 65534 --regid 65534 --clear-groups env "$@"
}

find_python() {
  local name
  for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10}; do
    name=$(unprivileged sh -c "command -v \"\$0\"" "$name") || continue
    if unprivileged "$name" -Ic 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  refuse "needs Python 3.10 or later, with venv, that any user can run:" \
    "apt-get install python3-venv, or dnf install python3.11"
}

# Each install has an environment of its own, so that one that fails leaves the running service whole.
build_environment() {
  local source=$1 python
  if [[ -f $source/pyproject.toml || (-f $source && $source == *.whl) ]]; then
    source=$(realpath -- "$source")
  elif [[ $source == *://* ]]; then
    source=git+${source#git+}
  else
    refuse "the source is not a checkout, a wheel or a git URL such as https://HOST/PATH.git@TAG"
  fi
  python=$(find_python)
  mkdir -p $prefix
  unfinished=$(mktemp -d $prefix/venv-XXXXXX)
  chmod 755 "$unfinished"
  "$python" -m venv "$unfinished"
  local install=("$unfinished/bin/pip" install --quiet --no-cache-dir --disable-pip-version-check)
  "${install[@]}" --no-deps "$source"
  local locks=("$unfinished"/lib/python*/site-packages/headroom/requirements.txt)
  if [[ -f ${locks[0]} ]]; then
    "${install[@]}" --require-hashes --requirement "${locks[0]}"
  else
    echo "install.sh: this release has no lock, so it gets the newest dependencies" >&2
    "${install[@]}" "$source"
  fi
  program=$unfinished/bin/headroom
}

case $#:${1-} in
  1:-h | 1:--help) echo "$usage" && exit ;;
  0: | 1:[!-]* | 2:--command) ;;
  *) echo "$usage" >&2 && exit 2 ;;
esac
((EUID == 0)) || refuse "run it as root"
command -v systemctl >/dev/null || refuse "this machine has no systemd"

if [[ ${1-} == --command ]]; then
  [[ -f $2 && -x $2 ]] || refuse "$2 is not a program"
  program=$(realpath -- "$2")
else
  bundled=("$here"/headroom_exporter-*.whl)
  [[ -f ${bundled[0]} ]] || bundled=("$here/../..")
  build_environment "${1:-${bundled[0]}}"
fi
unprivileged "$program" --version >/dev/null || refuse "users other than root cannot run $program"
if [[ -e $settings ]]; then
  "$program" doctor --only settings --config $settings >/dev/null || refuse "nothing was changed"
fi

getent group headroom >/dev/null || groupadd --system headroom
getent passwd headroom >/dev/null ||
  useradd --system --gid headroom --no-create-home --home-dir /var/lib/headroom --shell /usr/sbin/nologin headroom
[[ -d /etc/headroom ]] || install -d -g headroom -m 0750 /etc/headroom
[[ -e $settings ]] || install -g headroom -m 0640 "$here/headroom.yaml" $settings
install -D -m 0644 "$here/headroom.service" /etc/systemd/system/headroom.service
mkdir -p $prefix/bin /usr/local/bin
[[ $program == "$prefix/bin/headroom" ]] || ln -sfn "$program" $prefix/bin/headroom
unfinished=""
[[ -e /usr/local/bin/headroom ]] || ln -sfn $prefix/bin/headroom /usr/local/bin/headroom
systemctl --quiet enable headroom.service

if [[ -d /run/systemd/system ]]; then
  systemctl daemon-reload
  if ! systemctl restart headroom.service; then
    journalctl --unit headroom.service --lines 20 --no-pager >&2
    exit 1
  fi
  echo "headroom is running. See what it can watch with: sudo headroom doctor --unit"
else
  echo "headroom is installed, and starts at the next boot: systemd is not running here."
fi
for environment in "$prefix"/venv-??????; do
  [[ $program == "$environment"/* ]] || rm -rf "$environment"
done
