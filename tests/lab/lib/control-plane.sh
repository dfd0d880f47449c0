# etcd, the API server and the controllers, which run natively, and what kubeadm adds to them.

kubeadm_config() {
  cat >"$LAB/kubeadm.yaml" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$CP"}
nodeRegistration: {name: cp, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$K8S
certificatesDir: $LAB/pki
encryptionAlgorithm: ECDSA-P256
apiServer: {certSANs: [localhost, 127.0.0.1]}
networking: {podSubnet: "$PODS", serviceSubnet: "$SERVICES"}
END
}

kubeadm_phase() {
  cmd_run kubeadm init phase "$@" --config "$LAB/kubeadm.yaml" >>"$LAB/kubeadm.log" 2>&1 ||
    fail "kubeadm's phase $1 failed: $(tail -n 5 "$LAB/kubeadm.log")"
}

cmd_phase() { kubeadm_phase "$@" --kubeconfig "$KUBECONFIG"; send_add_on_through_proxy; }

# As an operator with a proxied node must, after each run of kubeadm.
send_add_on_through_proxy() {
  local config
  runs proxy || return 0
  config=$(cmd_run kubectl -n kube-system get configmap kube-proxy -o yaml)
  [[ $config = *proxy-url* ]] || through_proxy <<<"$config" | cmd_run kubectl replace -f - >/dev/null
}

certificates() {
  kubeadm_config
  kubeadm_phase certs all
  kubeadm_phase kubeconfig super-admin --kubeconfig-dir "$LAB"
  cp "$LAB/pki/ca.crt" "$LAB/trusted.crt"
}

trust() { kubectl --kubeconfig "$1" config set-cluster kubernetes --certificate-authority "$LAB/trusted.crt" --embed-certs >/dev/null; }

sign_with_new_ca() {
  local next=$LAB/next-pki certificate
  rm -rf "$next"
  sed "s|^certificatesDir:.*|certificatesDir: $next|" "$LAB/kubeadm.yaml" >"$next.yaml"
  for certificate in ca apiserver; do cmd_run kubeadm init phase certs $certificate --config "$next.yaml" >>"$LAB/kubeadm.log" 2>&1; done
  cat "$next/ca.crt" >>"$LAB/trusted.crt"; cp "$next"/apiserver.{crt,key} "$LAB/pki/"; trust "$KUBECONFIG"
}

# With aggregator routing it calls a webhook's pod directly, so admission works whichever node's kube-proxy is down.
api_server() {
  local pki=$LAB/pki tokens=()
  [[ $LAB_NODES != *eks* ]] || tokens=(--service-account-max-token-expiration 24h)
  daemon api kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$CP" "${tokens[@]}" \
    --service-cluster-ip-range "$SERVICES" --enable-aggregator-routing --allow-privileged \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --client-ca-file "$pki/ca.crt" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" --kubelet-client-key "$pki/apiserver-kubelet-client.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key"
  wait_for 90 cmd_run kubectl get --raw /readyz
}

controllers() {
  daemon controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --service-account-private-key-file "$LAB/pki/sa.key" --root-ca-file "$LAB/trusted.crt"
  daemon scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

restart_control_plane() {
  cmd_stop api; cmd_stop controller-manager; cmd_stop scheduler
  api_server; controllers
}

control_plane() {
  daemon etcd etcd --data-dir "$LAB/etcd" --logger zap --log-level warn
  api_server; controllers
  wait_for 90 cmd_run kubectl -n kube-system get serviceaccount default
  cmd_run kubectl create clusterrolebinding exec-and-logs --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client >/dev/null
  cmd_phase addon kube-proxy
  cmd_phase bootstrap-token
}
