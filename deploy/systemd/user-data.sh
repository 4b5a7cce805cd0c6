#!/bin/bash
# EC2 user data for Amazon Linux 2023, Ubuntu 22.04 or later, and Debian 12 or later.
# User data can be read from the instance and the console: keep secrets out of it.
set -euo pipefail

bundle="" # The URL of a release's headroom-VERSION-systemd.tar.gz,
sha256="" # and its hash, from that release's SHA256SUMS.
# Or, to build from source instead:
repository="" # The git URL of your copy of headroom,
revision=""   # and a tag, branch or commit; by default, the repository's own branch.

if [[ -n $bundle ]]; then
  : "${sha256:?set sha256 in the user data}"
else
  : "${repository:?set repository, or bundle and sha256, in the user data}"
fi

if command -v dnf >/dev/null; then
  dnf install -y ${repository:+git} python3.11
else
  # The image's own updates may hold apt's locks at the first boot.
  for _ in {1..30}; do
    if apt-get update; then break; fi
    sleep 10
  done
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y curl ${repository:+git} python3-venv
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ -n $bundle ]]; then
  curl --fail --silent --show-error --location --retry 5 --output "$work/bundle" --url "$bundle"
  sha256sum --check --quiet <<<"$sha256  $work/bundle"
  tar -xzf "$work/bundle" -C "$work" --strip-components 1
  bash "$work/install.sh"
else
  git clone --quiet -- "$repository" "$work"
  [[ -z $revision ]] || git -C "$work" checkout --quiet "$revision"
  bash "$work/deploy/systemd/install.sh"
fi

# It listens on loopback. For a Prometheus elsewhere, open the port to that alone, and uncomment:
# echo 'listen: ":9849"' >>/etc/headroom/headroom.yaml && systemctl restart headroom

# Into /var/log/cloud-init-output.log. A gap is not a failed boot.
/opt/headroom/bin/headroom doctor --unit || true
