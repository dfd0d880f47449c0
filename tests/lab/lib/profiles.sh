# Where each distribution keeps things, and how it starts its kubelet. All but kubeadm are likenesses: upstream's
# kubelet and Debian's containerd under that distribution's paths, flags and mounts.
# shellcheck disable=SC2034

use_profile() {
  local layout=${1%%+*} traits trait
  declare -F "layout_$layout" >/dev/null || fail "there is no layout '$layout'; \`lab\` lists them"
  layout_kubeadm; "layout_$layout"
  IFS=+ read -ra traits <<<"$1"
  for trait in "${traits[@]:1}"; do
    declare -F "trait_$trait" >/dev/null || fail "there is no trait '$trait'; \`lab\` lists them"
    "trait_$trait"
  done
}

layout_kubeadm() {
  MANIFESTS=/etc/kubernetes/manifests       # empty where the kubelet has no static pod folder
  KUBELET=/usr/bin/kubelet
  KUBELET_CONFIG=/var/lib/kubelet/config.yaml
  KUBELET_KUBECONFIG=/etc/kubernetes/kubelet.conf
  KUBELET_FLAGS=
  CLIENT_CA=/etc/kubernetes/pki/ca.crt
  CRI_SOCKET=/run/containerd/containerd.sock
  CONTAINERD=1.6
  LOCAL_SERVER=                             # a HOST:PORT on the node that leads to the API server
  OWNER=0                                   # of /etc/kubernetes and the static pod folder
  WRITABLE=                                 # if set, the root is read-only but for these
  NOEXEC=
  SIGNED_KUBELET=                           # whether the cluster's CA signs the kubelet's serving certificate
  PLUGINS=                                  # whether programs supply the kubelet's credentials, and its images'
  PROXIED=
  VERIFY_PULLS=
}

layout_kubespray() {
  KUBELET=/usr/local/bin/kubelet
  KUBELET_CONFIG=/etc/kubernetes/kubelet-config.yaml
  CLIENT_CA=/etc/kubernetes/ssl/ca.crt
  LOCAL_SERVER=localhost:6443
  OWNER=998
}

layout_rke2() { rancher rke2; KUBELET=/var/lib/rancher/rke2/bin/kubelet; }

# No process is named kubelet.
layout_k3s() { rancher k3s; KUBELET=/var/lib/rancher/k3s/data/current/bin/k3s-agent; }

rancher() {
  local agent=/var/lib/rancher/$1/agent
  MANIFESTS=$agent/pod-manifests
  KUBELET_CONFIG=$agent/etc/kubelet.conf.d/00-$1-defaults.conf
  KUBELET_KUBECONFIG=$agent/kubelet.kubeconfig
  CLIENT_CA=$agent/client-ca.crt
  CRI_SOCKET=/run/k3s/containerd/containerd.sock
  LOCAL_SERVER=127.0.0.1:6444
  SIGNED_KUBELET=yes
}

layout_k0s() {
  MANIFESTS=
  KUBELET=/var/lib/k0s/bin/kubelet
  KUBELET_CONFIG=/var/lib/k0s/kubelet-config.yaml
  KUBELET_KUBECONFIG=/var/lib/k0s/kubelet.conf
  KUBELET_FLAGS="--root-dir=/var/lib/k0s/kubelet --cert-dir=/var/lib/k0s/kubelet/pki"
  CLIENT_CA=/var/lib/k0s/pki/ca.crt
  CRI_SOCKET=/run/k0s/containerd.sock
}

# Hybrid Nodes. With such a node at its start, the lab's API server gives no token for more than 24 hours.
layout_eks() {
  MANIFESTS=
  KUBELET_CONFIG=/etc/kubernetes/kubelet/config.json
  KUBELET_KUBECONFIG=/var/lib/kubelet/kubeconfig
  KUBELET_FLAGS="--node-labels=eks.amazonaws.com/compute-type=hybrid"
  KUBELET_FLAGS+=" --image-credential-provider-bin-dir=/etc/eks/image-credential-provider"
  KUBELET_FLAGS+=" --image-credential-provider-config=/etc/eks/image-credential-provider/config.json"
  PLUGINS=yes
}

# Container-Optimized OS.
layout_gke() {
  KUBELET=/home/kubernetes/bin/kubelet
  KUBELET_CONFIG=/home/kubernetes/kubelet-config.yaml
  KUBELET_KUBECONFIG=/var/lib/kubelet/kubeconfig
  CLIENT_CA=/etc/srv/kubernetes/pki/ca-certificates.crt
  WRITABLE="/etc /home /tmp /var"
  NOEXEC=/var
}

layout_talos() {
  MANIFESTS=
  KUBELET=/var/lib/talos/kubelet
  KUBELET_CONFIG=/etc/kubernetes/kubelet.yaml
  KUBELET_KUBECONFIG=/etc/kubernetes/kubeconfig-kubelet
  WRITABLE="/etc/cni /etc/kubernetes /tmp /var"
}

trait_proxied() { PROXIED=yes LOCAL_SERVER=; }

trait_containerd-1.7() { CONTAINERD=1.7; }

trait_verify-pulls() {
  ((${LAB_KUBERNETES#1.} >= 33)) || fail "verify-pulls needs Kubernetes 1.33 or later"
  VERIFY_PULLS=yes
}
