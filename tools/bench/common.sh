# shellcheck shell=bash
# What the benchmarks share.

twinpath=${TWINPATH:-$(realpath "${BASH_SOURCE[0]%/*}/../../build/twinpath")}
work=$(mktemp -d -p /dev/shm twinpath-bench.XXXXXX)
started=()
trap 'stop_all; rm -rf "$work"' EXIT

die() { echo "${0##*/}: $*" >&2; exit 1; }

require() {
    local program
    for program; do
        command -v "$program" >/dev/null || die "$program is missing; run tools/setup bench and tools/build"
    done
}

# start COMMAND...: runs it in the background until the benchmark ends.
start() {
    "$@" >>"$work/log" 2>&1 &
    started=("$!" "${started[@]}")
}

stop_all() {
    local pid
    for pid in "${started[@]}"; do
        # tgtd ignores SIGTERM while it has a target.
        if [ "$(ps -o comm= -p "$pid")" = tgtd ]; then kill -KILL "$pid"; else kill "$pid"; fi
        wait "$pid"
    done 2>/dev/null || true
}

# await COMMAND...: repeats it until it succeeds, for up to 10 s.
await() {
    local deadline=$((SECONDS + 10))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "gave up waiting for: $*"$'\n'"$(tail "$work/log")"
        sleep 0.01
    done
}

# start_lab OPTION...: exports NBD on $work/twinpath.sock.
start_lab() {
    export TWINPATH_CONTROL=$work/control
    start "$twinpath" lab --nbd "$work/twinpath.sock" --control "$TWINPATH_CONTROL" "$@"
    await grep -q ^ready "$work/log"
}

status_is() { "$twinpath" status --json | jq -e "$1"; }

# nbd_fio SOCKET OPTION...: prints fio's JSON for the job, and fails if fio does.
nbd_fio() {
    local socket=$1
    shift
    fio --name=bench --thread --ioengine=nbd --uri="nbd+unix:///?socket=$socket" --time_based \
        --output-format=json "$@" | sed -n '/^{/,$p' | jq -c '.jobs[0]'
}

# shellcheck disable=SC2034  # for the benchmarks
verified_writes=(--rw=randwrite --iodepth=32 --verify=crc32c --verify_backlog=256
    --verify_state_save=0 --serialize_overlap=1)

# percentile P FILE: by nearest rank.
percentile() {
    sort -g "$2" | awk -v p="$1" '{ value[NR] = $1 } END { print value[int((NR * p + 99) / 100)] }'
}
