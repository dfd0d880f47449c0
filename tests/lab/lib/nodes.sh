# The virtual machines.

nodes() { basename -s .disk "$LAB"/n?.disk; }

cmd_on() {
  cmd_run ssh -F /dev/null -i "$TOOLS/id" -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR \
    -o ConnectTimeout=10 -o ControlMaster=auto -o ControlPersist=10m -o "ControlPath=$LAB/$1.ssh" "root@$CP${1#n}" \
    "set -a; . /etc/lab.env; set +a;" "${@:2}"
}

boot() {
  local accel=(-accel "tcg,tb-size=512" -cpu Nehalem)
  [ -e "$LAB/$1.disk" ] || fail "cannot start '$1': name api, or a node that has joined"
  if grep -qwE 'vmx|svm' /proc/cpuinfo && [ -w /dev/kvm ]; then accel=(-accel kvm -cpu host); fi
  cmd_run ip link show "$1" >/dev/null 2>&1 || { cmd_run ip tuntap add "$1" mode tap; cmd_run ip link set "$1" master br0 up; }
  daemon "$1" qemu-system-x86_64 "${accel[@]}" -smp "${LAB_CPUS:-1}" -m 2G -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$ROOT/vmlinuz" -initrd "$ROOT/initrd.img" -drive "file=$LAB/$1.disk,format=raw,if=virtio" \
    -nic "tap,ifname=$1,script=no,downscript=no,model=virtio-net-pci,mac=52:54:00:77:00:0${1#n}" -device virtio-rng-pci \
    -append "root=/dev/vda rw console=ttyS0 quiet mitigations=off apparmor=0 net.ifnames=0 init=/usr/local/bin/node-init"
}

cmd_join() {
  local profile=${2:-${LAB_NODES%% *}}
  [[ $1 = n[1-9] ]] || fail "cannot join '$1': name a node from n1 to n9"
  [ -e "$LAB/$1.disk" ] || { fetch_for_profile "$profile"; make_disk "$1" "$profile" "${3:-}"; send_add_on_through_proxy; }
  cmd_start "$1"
  wait_for 300 cmd_run kubectl wait --for condition=Ready "node/$1"
}

cmd_remove() {
  cmd_stop "$1"; rm -f "$LAB/$1.disk"
  cmd_run kubectl delete node "$1" --ignore-not-found
  cmd_run kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$1" --force 2>/dev/null || true
}

restart_kubelet_with() { # NODE VARIABLE MODE: standard input replaces the file that this variable of the node names
  cmd_on "$1" "file=\$$2; install -m $3 /dev/stdin \$file.new && mv \$file.new \$file && sync && kill \$(pidof \${KUBELET##*/})"
}

replace_kubeconfig() {
  NODE=${1#n}; use_profile "$(cat "$LAB/$1.profile")"
  kubelet_kubeconfig | restart_kubelet_with "$1" KUBELET_KUBECONFIG 600
}

replace_kubelet() {
  restart_kubelet_with "$1" KUBELET 755 <"$LAB/kubernetes/bin/kubelet"
  wait_for 300 bash -c "lab run kubectl get node $1 -o jsonpath={.status.nodeInfo.kubeletVersion} | grep ^v$K8S"
}
