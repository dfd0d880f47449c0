# What `lab up` is asked for, and what follows from it. The other verbs read it back from the lab's folder.

SETTINGS=(LAB_KUBERNETES LAB_NETWORK LAB_NODES)
declare -A ASKED
for name in "${SETTINGS[@]}"; do ASKED[$name]=${!name:-}; done

ask_settings() {
  local profile
  : "${LAB_KUBERNETES:=1.34}" "${LAB_NETWORK:=ipv4}" "${LAB_NODES:=kubeadm kubeadm}"
  derive_settings
  for profile in $LAB_NODES; do (use_profile "$profile"); done
}

save_settings() {
  local name
  for name in "${SETTINGS[@]}"; do printf '%s=%q\n' "$name" "${!name}"; done >"$LAB/lab-settings"
  ln -sfn "$TOOLS/server-$K8S" "$LAB/kubernetes"
}

load_settings() {
  [ -e "$LAB/lab-settings" ] || fail "no lab is up; run \`lab up\`"
  # shellcheck source=/dev/null
  . "$LAB/lab-settings"; derive_settings
}

has_asked_settings() {
  local name
  for name in "${SETTINGS[@]}"; do [ "${ASKED[$name]:-${!name}}" = "${!name}" ] || return; done
}

cmd_setting() { echo "${!1}"; }

derive_settings() {
  # The registry holds kube-proxy K8S, which the add-on runs, and OTHER.
  case $LAB_KUBERNETES in
    1.31) K8S=1.31.4 OTHER=1.30.3 ;;
    1.32) K8S=1.32.3 OTHER=1.32.2 ;;
    1.33) K8S=1.33.4 OTHER=1.32.3 ;;
    1.34) K8S=1.34.3 OTHER=1.34.0 ;;
    *) fail "there is no Kubernetes '$LAB_KUBERNETES': name 1.31, 1.32, 1.33 or 1.34" ;;
  esac
  PROXIES=("$K8S" "$OTHER")
  # The last that cannot drain ipvs.
  [ "$LAB_KUBERNETES" != 1.34 ] || PROXIES+=(1.33.4)

  # CP is the lab's own address, and node N's is that followed by N. A node of an IPv4 lab may be given IPv6 later.
  CP=10.77.0.1 SERVICES=10.96.0.0/16,fd00:96::/112
  case $LAB_NETWORK in
    ipv4) FAMILIES=4 PODS=10.244.0.0/16 ;;
    dual) FAMILIES="4 6" PODS=10.244.0.0/16,fd00:244::/48 ;;
    ipv6) FAMILIES=6 PODS=fd00:244::/48 CP=fd00:77::1 SERVICES=fd00:96::/112 ;;
    *) fail "there is no network '$LAB_NETWORK': name ipv4, ipv6 or dual" ;;
  esac
}
