# shellcheck shell=bash
# What the benchmarks share.

# A benchmark's opening comment.
usage() { sed -n '2,/^set /s/^# \?//p' "$0"; }
if [[ ${1:-} == @(-h|--help) ]]; then usage; exit; fi

twinpath=${TWINPATH:-$(realpath "${BASH_SOURCE[0]%/*}/../../build/twinpath")}
work=$(mktemp -d -p /dev/shm twinpath-bench.XXXXXX)
engine=${twinpath%/*}/libtwinpath-fio.so
cleanups=()
trap 'clean_up; rm -rf --one-file-system "$work"' EXIT
trap 'exit 130' INT TERM HUP
export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin

die() { echo "${0##*/}: $*" >&2; exit 1; }

require() {
    local program
    for program; do
        command -v "$program" >/dev/null || die "$program is missing; run tools/setup bench and tools/build"
    done
}

require_engine() {
    [ -f "$engine" ] || die "$engine is missing; run tools/fio/fetch-headers and tools/build"
}

# require_count NAME VALUE
require_count() { [[ $2 =~ ^[1-9][0-9]{0,4}$ ]] || die "$1 must be a number from 1 to 99999, not '$2'"; }

# at_end COMMAND...: runs when the benchmark ends, the latest first.
at_end() { cleanups=("${*@Q}" "${cleanups[@]}"); }

clean_up() {
    local cleanup
    for cleanup in "${cleanups[@]}"; do eval "$cleanup" 2>/dev/null || true; done
    cleanups=()
}

# start COMMAND...: runs it in the background until the benchmark ends. $! is its ID.
start() {
    "$@" >>"$work/log" 2>&1 &
    at_end stop "$!"
}

stop() {
    kill "$1"
    wait "$1"
}

# await COMMAND...: repeats it until it succeeds, for up to $patience seconds, by default 10.
await() {
    local deadline=$((SECONDS + ${patience:-10}))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "gave up waiting for: $*"$'\n'"$(tail "$work/log")"
        sleep 0.01
    done
}

count_ready() { grep -c ^ready "$work/log" || true; }
# has_started ID READY_BEFORE: also if it has ended.
has_started() { (($(count_ready) > $2)) || ! kill -0 "$1"; }

# serve ARGUMENT...: starts twinpath through $launcher, and returns when it is ready. $! is its ID.
launcher=()
serve() {
    local before
    touch "$work/log"
    before=$(count_ready)
    start "${launcher[@]}" "$twinpath" "$@"
    await has_started "$!" "$before"
    (($(count_ready) > before)) || die "twinpath $1 did not start:"$'\n'"$(tail "$work/log")"
}

# start_lab OPTION...: exports NBD on $work/twinpath.sock.
start_lab() {
    export TWINPATH_CONTROL=$work/control
    serve lab --nbd "$work/twinpath.sock" --control "$TWINPATH_CONTROL" "$@"
}

# With "input", jq fails when there is none.
status_is() { "$twinpath" status --json | jq -en "input | $1"; }

# nbd_fio SOCKET OPTION...: prints fio's JSON for the job, and fails if fio does.
nbd_fio() {
    local socket=$1
    shift
    fio --name=bench --thread --ioengine=nbd --uri="nbd+unix:///?socket=$socket" \
        --output-format=json "$@" | sed -n '/^{/,$p' | jq -c '.jobs[0]'
}

# It loops, since fio notices a stale block only in a job that is not time_based.
# shellcheck disable=SC2034  # for the benchmarks
verified_writes=(--rw=randwrite --iodepth=32 --verify=crc32c --verify_backlog=256
    --verify_state_save=0 --serialize_overlap=1 --loops=1000000 --randrepeat=0)

# percentile P FILE: by nearest rank.
percentile() {
    sort -g "$2" | awk -v p="$1" '{ value[NR] = $1 } END { print value[int((NR * p + 99) / 100)] }'
}

# start_pair LINK SIZE: a target with a file of that size, and an attach to it on two paths, which
# exports NBD on $work/twinpath.sock.
# shellcheck disable=SC2034  # for the benchmarks
start_pair() {
    local network=127.79.$((RANDOM % 250))
    at_end rm "$work/lun.img"
    serve target --link "$1" --listen "$network.1" --listen "$network.2" \
        --lun "$work/lun.img,size=$2" --control "$work/target" --state-dir "$(mktemp -d -p "$work")"
    target_pid=$!
    serve attach --link "$1" --path "$network.11,$network.1" --path "$network.12,$network.2" \
        --nbd "$work/twinpath.sock" --state-dir "$work/state" --control "$work/control"
    initiator_pid=$!
}

fill_by_nbd() {
    fio --name=fill --thread --ioengine=nbd --uri="nbd+unix:///?socket=$1" --rw=write --bs=1m \
        --iodepth=8 >>"$work/log" || die "cannot fill the disk:"$'\n'"$(tail "$work/log")"
}
