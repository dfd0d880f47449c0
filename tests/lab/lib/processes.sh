# The processes in the lab's network namespace.

fail() { echo "lab: $*" >&2; exit 1; }

wait_for() { # SECONDS CMD...
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1 </dev/null; do
    ((SECONDS < end)) || { echo "lab: timed out waiting for: $*; logs are in $LAB" >&2; return 1; }
    sleep 0.5
  done
}

cmd_run() { ip netns exec "$NS" "$@"; }

daemon() { # NAME CMD...
  setsid ip netns exec "$NS" "${@:2}" >>"$LAB/$1.log" 2>&1 </dev/null &
  echo $! >"$LAB/$1.pid"; disown
}

runs() { [ -e "$LAB/$1.pid" ] && ip netns pids "$NS" 2>/dev/null | grep -x "$(cat "$LAB/$1.pid")" >/dev/null; }

cmd_stop() {
  [ ! -S "$LAB/$1.ssh" ] || ssh -O exit -S "$LAB/$1.ssh" "$1" 2>/dev/null || true
  runs "$1" || return 0
  local pid; pid=$(cat "$LAB/$1.pid")
  kill -KILL "$pid"; wait_for 30 test ! -e "/proc/$pid/exe"
}
