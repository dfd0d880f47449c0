# The registries, and the images that the lab builds for them.

REGISTRY=10.77.0.1:5000

image_cache() { echo "$TOOLS/registry-$(cksum <"$HERE/lib/registry.sh" | cut -d' ' -f1)"; }

cmd_push() {
  local layer; layer=$(mktemp "$LAB/layer.XXXX")
  tar -C "$1" --owner=0 --group=0 -c . | gzip -1 >"$layer"
  cmd_run crane append --insecure --oci-empty-base -f "$layer" -t "$2" >/dev/null 2>>"$LAB/crane.log"
  cmd_run crane mutate --insecure --set-platform linux/amd64 ${3:+--entrypoint "$3"} \
    -e PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin -t "$2" "$2" 2>>"$LAB/crane.log"
  rm "$layer"
}

# Port 5000 is open, and stands in for registry.k8s.io too. Port 5001 serves the same images to lab:lab only.
registries() {
  htpasswd -Bbn lab lab >"$LAB/htpasswd"
  local common="version: 0.1"$'\n'"storage: {filesystem: {rootdirectory: $LAB/images}, delete: {enabled: true}}"
  printf '%s\nhttp: {addr: ":5000"}\n' "$common" >"$LAB/registry.yaml"
  printf '%s\nhttp: {addr: ":5001"}\nauth: {htpasswd: {realm: lab, path: %s}}\n' "$common" "$LAB/htpasswd" >"$LAB/private.yaml"
  [ ! -d "$(image_cache)" ] || cp -a "$(image_cache)" "$LAB/images"
  daemon registry docker-registry serve "$LAB/registry.yaml"
  daemon private docker-registry serve "$LAB/private.yaml"
  wait_for 30 cmd_run crane catalog --insecure $REGISTRY
}

has_image() { cmd_run crane digest --insecure "$REGISTRY/$1" >/dev/null 2>&1; }

# Builds those for this Kubernetes, unless an earlier lab has.
images() {
  if has_image "kube-proxy:v$K8S-picks-backend"; then return; fi
  { busybox_images; proxy_images; variants; } >>"$LAB/crane.log"
  rm -rf "$LAB/rootfs"
  # Once the lab is up, the registry also holds what tests have pushed.
  [ ! -e "$LAB/up" ] || return 0
  rm -rf "$TOOLS"/registry-*; cp -a "$LAB/images" "$(image_cache).new"; mv "$(image_cache).new" "$(image_cache)"
}

busybox_images() {
  local box=$LAB/rootfs/busybox applet
  install -D "$ROOT/bin/busybox" -t "$box/bin"
  for applet in sh sleep httpd wget false; do ln -s busybox "$box/bin/$applet"; done
  if has_image pause:3.10; then return; fi
  cmd_push "$box" $REGISTRY/busybox:lab
  cmd_push "$box" $REGISTRY/pause:3.10 "/bin/sh,-c,trap 'exit 0' TERM; sleep 2147483647 & wait"
}

# Like the upstream image: kube-proxy, the packet-filter tools, and no shell.
proxy_images() {
  local proxy=$LAB/rootfs/proxy name version
  mkdir -p "$proxy/usr/local/bin"
  # shellcheck disable=SC2016
  chroot "$ROOT" bash -c 'tools=(/usr/sbin/{xtables-{nft,legacy}-multi,nft,conntrack,ipset} /bin/kmod /usr/lib/*/xtables/*.so)
    { printf "%s\n" "${tools[@]}" /etc/protocols; ldd "${tools[@]}" | grep -oP "/\S+(?= \()"; } | sort -u | tar -ch -T - 2>/dev/null' |
    tar -C "$proxy" -x
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$proxy/usr/sbin/$name"; done
  ln -s /bin/kmod "$proxy/usr/sbin/modprobe"
  for version in "${PROXIES[@]}"; do
    if has_image "kube-proxy:v$version"; then continue; fi
    cp "$TOOLS/node-$version/bin/kube-proxy" "$proxy/usr/local/bin/"
    cmd_push "$proxy" "$REGISTRY/kube-proxy:v$version"
  done
}

variant() { # SUFFIX TOOL...: the provider's image, with a shell, and the script on standard input in place of these tools
  local layer=$LAB/rootfs/$1 script; script=$(cat)
  cp -a "$LAB/rootfs/busybox" "$layer"
  install -D "$LAB/rootfs/proxy/usr/sbin/ipset" "$layer/opt/ipset"
  for tool in "${@:2}"; do install -D /dev/stdin "$layer/usr/sbin/$tool" <<<"$script"; done
  tar -C "$layer" -cf "$layer.tar" .
  cmd_run crane append --insecure -b "$REGISTRY/kube-proxy:v$K8S" -f "$layer.tar" -t "$REGISTRY/kube-proxy:v$K8S-$1" 2>&1
}

variants() {
  # IPv4 rule writes fail while IPv6 goes on syncing.
  variant no-ipv4 iptables-restore <<<$'#!/bin/sh\nexit 1'
  # In ipvs mode, a failure that none of kube-proxy's metrics counts.
  # shellcheck disable=SC2016
  variant no-ipset-entries ipset <<<$'#!/bin/sh\n[ "$1" != add ] && exec /opt/ipset "$@"'
  # Like the upstream image, it settles on the iptables backend in which it first sees the kubelet's rules.
  variant picks-backend ip{,6}tables{,-save,-restore} <<'END'
#!/bin/sh
backend=nft
case $(xtables-nft-multi iptables-save -t mangle 2>&1) in *KUBE-IPTABLES-HINT*) ;; *)
  case $(xtables-legacy-multi iptables-save) in *KUBE-IPTABLES-HINT*) backend=legacy ;; esac
esac
for name in iptables ip6tables; do
  for tool in $name $name-save $name-restore; do busybox ln -sf xtables-$backend-multi /usr/sbin/$tool; done
done
exec "$0" "$@"
END
}
