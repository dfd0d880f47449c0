# The lab's network namespace, and the proxy in it.

# The API server as the proxy's clients name it. Its certificate does not have this address.
BEHIND_PROXY=198.51.100.1

address_of() { echo "$CP${1#n}"; }

bracket() { if [[ $1 = *:* ]]; then echo "[$1]"; else echo "$1"; fi; }

# It has both families whatever the nodes have, as images are named after its IPv4 address.
network() {
  local n
  ip netns add "$NS"
  ip -n "$NS" -b - <<END
link set lo up
addr add $BEHIND_PROXY/32 dev lo
link add br0 address 52:54:00:77:00:ff type bridge
addr add 10.77.0.1/24 dev br0
addr add fd00:77::1/64 dev br0 nodad
link set br0 up
route add default dev br0
route add 10.96.0.0/16 via 10.77.0.11
route add fd00:96::/112 via fd00:77::11
$(for n in {1..9}; do
    echo "route add 10.244.$n.0/24 via 10.77.0.1$n"
    echo "route add fd00:244:0:$n::/64 via fd00:77::1$n"
  done)
END
}

start_proxy() {
  if runs proxy; then return; fi
  printf '%s\n' "Listen $CP" "Port 3128" "ConnectPort 6443" "Timeout 86400" "MaxClients 200" >"$LAB/proxy.conf"
  daemon proxy tinyproxy -d -c "$LAB/proxy.conf"
}

# Edits the kubeconfig on standard input, which may be indented inside a ConfigMap.
through_proxy() {
  sed -E "s|^( *)server: .*|\1server: https://$BEHIND_PROXY:6443\n\1proxy-url: http://$(bracket "$CP"):3128\n\1tls-server-name: kubernetes|"
}
