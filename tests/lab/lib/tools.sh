# Fetches programs, each only when the settings need it.

NODE_PACKAGES=linux-image-cloud-amd64,kmod,mount,containerd,runc,containernetworking-plugins,iptables,nftables,conntrack
NODE_PACKAGES+=,ipset,iproute2,procps,curl,openssh-server,busybox-static,tini,socat
ROOT=$TOOLS/bookworm # what every node's disk starts from

apt_install() {
  hash apt-get 2>/dev/null || fail "the lab installs its programs with apt-get: use Debian or Ubuntu"
  apt-get update -q
  DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "$@"
}

debian() { # FOLDER SUITE VARIANT PACKAGES
  [ "$(cat "$1.packages" 2>/dev/null)" != "$4" ] || return 0
  rm -rf "$1" "$1.packages"
  mmdebstrap --quiet --variant="$3" --include="$4" "$2" "$1"
  echo "$4" >"$1.packages"
}

conda() { "$HERE/../conda-env" "$TOOLS/$1" "${@:2}"; }

fetch_kubernetes() {
  local version
  conda "server-$K8S" "kubernetes-server=$K8S"
  for version in "${PROXIES[@]}"; do conda "node-$version" "kubernetes-node=$version"; done
}

fetch_for_profile() (
  use_profile "$1"
  [ "$CONTAINERD" = 1.6 ] || debian "$TOOLS/containerd-1.7" trixie extract containerd
  [ -z "$PROXIED" ] || hash tinyproxy 2>/dev/null || apt_install tinyproxy-bin
)

cmd_install() {
  local profile
  [ "$(uname -sm)" = "Linux x86_64" ] || fail "the lab needs Linux on x86-64"
  hash qemu-system-x86_64 mmdebstrap etcd docker-registry htpasswd ssh mkfs.ext4 ip curl openssl 2>/dev/null ||
    apt_install qemu-system-x86 mmdebstrap etcd-server docker-registry apache2-utils openssh-client e2fsprogs iproute2 \
      curl openssl debian-archive-keyring
  conda clients kubernetes-client=1.34.3 kubernetes-helm crane grpcurl
  fetch_kubernetes
  debian "$ROOT" bookworm essential "$NODE_PACKAGES"
  for profile in $LAB_NODES; do fetch_for_profile "$profile"; done
  [ -e "$TOOLS/id" ] || ssh-keygen -q -t ed25519 -N '' -f "$TOOLS/id"
}
