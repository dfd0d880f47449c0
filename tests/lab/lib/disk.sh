# A node's disk: Debian, and the files of its profile.

make_disk() { # NODE PROFILE [KUBELET_FLAGS]
  NODE=${1#n}; use_profile "$2"
  [ -z "$PROXIED" ] || start_proxy
  # Beside ROOT, to be made of links to its files.
  TREE=$TOOLS/tree-$NS
  rm -rf "$TREE"; cp -al "$ROOT" "$TREE"
  system_files; containerd_files; cni_files; kubelet_files
  [ -z "${3:-}" ] || put /var/lib/lab/kubelet-flags <<<"$3"
  [ -z "$PLUGINS" ] || plugin_files
  [ "$OWNER" = 0 ] || chown "$OWNER" "$TREE/etc/kubernetes" "$TREE$MANIFESTS"
  mkfs.ext4 -q -d "$TREE" "$LAB/$1.disk" 8G >/dev/null
  rm -rf "$TREE"; echo "$2" >"$LAB/$1.profile"
}

# install replaces a file, where a redirection would write through the link into ROOT.
put() { install -D -m "${2:-644}" /dev/stdin "$TREE$1"; }

system_files() {
  local name
  put /usr/local/bin/node-init 755 <"$HERE/node-init"
  put /root/.ssh/authorized_keys 600 <"$TOOLS/id.pub"
  printf '%s\n' "127.0.0.1 localhost" "::1 localhost" "$CP registry.lab" | put /etc/hosts
  put /etc/resolv.conf <<<"nameserver 127.0.0.1"
  mkdir -p "$TREE/var/lib/lab"
  {
    for name in NODE CP FAMILIES MANIFESTS KUBELET KUBELET_CONFIG KUBELET_KUBECONFIG KUBELET_FLAGS CRI_SOCKET \
      LOCAL_SERVER WRITABLE NOEXEC PROXIED; do printf '%s=%q\n' $name "${!name}"; done
    echo "API=$(bracket "$CP"):6443"
    # /run/lab/var is /var, but never noexec.
    echo "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/lab/var/lib/kproxy/bin"
  } | put /etc/lab.env
}

mirror() { # NAME PORT
  local url=http://registry.lab:$2 # containerd cannot parse an IPv6 address here
  printf 'server = "%s"\n[host."%s"]\n' "$url" "$url" | put "/etc/containerd/certs.d/$1/hosts.toml"
}

containerd_files() {
  local program
  if [ "$CONTAINERD" != 1.6 ]; then
    for program in containerd containerd-shim-runc-v2 ctr; do
      ln -f "$TOOLS/containerd-$CONTAINERD/usr/bin/$program" "$TREE/usr/bin/"
    done
  fi
  mirror registry.k8s.io 5000; mirror 10.77.0.1:5000 5000; mirror 10.77.0.1:5001 5001
  put /etc/containerd/config.toml <<END
version = 2
state = "${CRI_SOCKET%/*}"
grpc.address = "$CRI_SOCKET"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REGISTRY/pause:3.10"
  cni.bin_dir = "/usr/lib/cni"
  registry.config_path = "/etc/containerd/certs.d"
END
}

cni_files() {
  local family ranges=() routes=() subnet=([4]="10.244.$NODE.0/24" [6]="fd00:244:0:$NODE::/64") all=([4]=0.0.0.0/0 [6]=::/0)
  for family in $FAMILIES; do ranges+=("[{\"subnet\": \"${subnet[family]}\"}]") routes+=("{\"dst\": \"${all[family]}\"}"); done
  local IFS=,
  put /etc/cni/net.d/10-lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "ranges": [${ranges[*]}], "routes": [${routes[*]}]}}]}
END
}

kubelet_files() {
  put "$KUBELET" 755 <"$LAB/kubernetes/bin/kubelet"
  put "$CLIENT_CA" <"$LAB/pki/ca.crt"
  kubelet_kubeconfig | put "$KUBELET_KUBECONFIG" 600
  [ -z "$MANIFESTS" ] || mkdir -p "$TREE$MANIFESTS"
  if [[ $KUBELET_CONFIG = *.json ]]; then
    echo "{$(kubelet_config | sed -E 's/^(\w+):/"\1":/' | paste -sd,)}"
  else
    kubelet_config
  fi | put "$KUBELET_CONFIG"
  [ -z "$SIGNED_KUBELET" ] || openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
    -keyout "$TREE${CLIENT_CA%/*}/serving-kubelet.key" -out "$TREE${CLIENT_CA%/*}/serving-kubelet.crt" -subj "/CN=n$NODE" \
    -addext subjectAltName=IP:127.0.0.1 -CA "$LAB/pki/ca.crt" -CAkey "$LAB/pki/ca.key" 2>>"$LAB/kubeadm.log"
}

# A line for each field, with its value in JSON. Nothing is evicted, as a test that fills the disk must not cost the
# node its images and pods.
kubelet_config() {
  cat <<END
apiVersion: "kubelet.config.k8s.io/v1beta1"
kind: "KubeletConfiguration"
containerRuntimeEndpoint: "unix://$CRI_SOCKET"
authentication: {"x509": {"clientCAFile": "$CLIENT_CA"}, "anonymous": {"enabled": false}, "webhook": {"enabled": true}}
authorization: {"mode": "Webhook"}
cgroupDriver: "cgroupfs"
volumePluginDir: "/var/lib/kubelet/volumeplugins"
imageGCHighThresholdPercent: 100
evictionHard: {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"}
END
  [ -z "$MANIFESTS" ] || echo "staticPodPath: \"$MANIFESTS\""
  [ -z "$VERIFY_PULLS" ] || echo 'featureGates: {"KubeletEnsureSecretPulledImages": true}'
  [ -z "$SIGNED_KUBELET" ] || printf '%s: "%s"\n' tlsCertFile "${CLIENT_CA%/*}/serving-kubelet.crt" \
    tlsPrivateKeyFile "${CLIENT_CA%/*}/serving-kubelet.key"
}

kubelet_kubeconfig() {
  local file=$LAB/n$NODE.conf
  cmd_run kubeadm kubeconfig user --config "$LAB/kubeadm.yaml" --client-name "system:node:n$NODE" --org system:nodes \
    >"$file" 2>>"$LAB/kubeadm.log"
  trust "$file"
  [ -z "$LOCAL_SERVER" ] || sed -i "s|server: .*|server: https://$LOCAL_SERVER|" "$file"
  if [ -n "$PLUGINS" ]; then
    sed -e '/client-certificate-data:/d' \
      -e 's|client-key-data:.*|exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: /usr/local/bin/authenticator}|' "$file"
  else
    cat "$file"
  fi | if [ -n "$PROXIED" ]; then through_proxy; else cat; fi
}

answers() { printf '#!/bin/sh\ncat <<"END"\n%s\nEND\n' "$(cat)" | put "$1" 755; }

pem() { sed -n "s/^ *$1: //p" "$LAB/n$NODE.conf" | base64 -d | sed -z 's/\n/\\n/g'; }

# kube-proxy's registry wants a password, which only the kubelet's credential provider has.
plugin_files() {
  local folder=/etc/eks/image-credential-provider api=credentialprovider.kubelet.k8s.io/v1
  answers /usr/local/bin/authenticator <<END
{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential",
 "status": {"clientCertificateData": "$(pem client-certificate-data)", "clientKeyData": "$(pem client-key-data)"}}
END
  mirror registry.k8s.io 5001
  put $folder/config.json <<END
{"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": [
 {"name": "ecr-credential-provider", "apiVersion": "$api", "matchImages": ["registry.k8s.io"], "defaultCacheDuration": "12h"}]}
END
  answers $folder/ecr-credential-provider <<END
{"apiVersion": "$api", "kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
 "auth": {"registry.k8s.io": {"username": "lab", "password": "lab"}}}
END
}
