# shellcheck shell=bash
# What the cases share. Whatever a case starts with these is stopped when the case ends.

readonly OUR_GUID=0011223344556677
# shellcheck disable=SC2034  # for the cases
{
    PATH0=${HOST_IPV4[0]},${GUEST_IPV4[0]}
    PATH1=${HOST_IPV4[1]},${GUEST_IPV4[1]}
    BOTH_PATHS=(--path "$PATH0" --path "$PATH1")
    LUN0='(.disks[] | select(.lun == 0))' # in the status of attach
}

# prints REGEX COMMAND...: the command succeeds, and its output, as one line, matches.
prints() {
    local output
    output=$("${@:2}" 2>&1) || fail "status $? from ${*:2}: $output"
    [[ $output =~ $1 ]] || fail "no '$1' in the output of ${*:2}: $output"
}

# refuses REGEX COMMAND...: the same for a command that must fail.
refuses() {
    local output
    if output=$("${@:2}" 2>&1); then fail "no error from ${*:2}: $output"; fi
    [[ $output =~ $1 ]] || fail "no '$1' in the output of ${*:2}: $output"
}

random_file() { head -c "$2" /dev/urandom >"$1"; }

# count_packets FILE FILTER: prints nothing if tshark fails, so that a bad filter does not give 0.
count_packets() {
    local count
    count=$(tshark -n -r "$1" -Y "$2" 2>/dev/null | wc -l) && echo "$count"
}

# Twinpath on this machine, with its emulated HCAs.

twinpath() { in_host timeout 60 "$TWINPATH" "$@"; }

declare -A process_ids

is_ready() {
    kill -0 "$2" || fail "$1 has ended"
    grep -qs '^ready' "$WORK/$1.log"
}

# start NAME ARGUMENT...: returns when it is ready. Its output goes to $WORK/NAME.log.
start() {
    rm -f "$WORK/$1.log"
    spawn_in_host "$TWINPATH" "${@:2}" >"$WORK/$1.log" 2>&1
    process_ids[$1]=$!
    defer tail -n 40 "$WORK/$1.log"
    defer kill_now "$1"
    wait_until 60 is_ready "$1" $!
}

# await NAME: passes on its status.
await() {
    local pid=${process_ids[$1]}
    wait_until 120 has_ended "$pid" || return
    unset "process_ids[$1]"
    wait "$pid"
}

stop() {
    kill "${process_ids[$1]}"
    await "$1"
}

kill_now() {
    [ -n "${process_ids[$1]:-}" ] || return 0
    kill -KILL "${process_ids[$1]}" 2>/dev/null || true
    await "$1" 2>/dev/null || true
}

# attach OPTION...: $NBD is then the chosen disk.
attach() {
    start attach attach --nbd "$WORK/nbd" --control "$WORK/attach" --state-dir "$WORK/state" \
        --connect-timeout 30s "$@"
    NBD="nbd+unix:///?socket=$WORK/nbd"
}

# serve OPTION...: our target on both links. LUN 0 is $WORK/disk. It admits the guest, unless the
# options say whom.
serve() {
    local allow=("${GUEST_IPV4[@]/#/--allow=}" "${GUEST_IPV6[@]/#/--allow=}")
    [[ $* != *--allow* ]] || allow=()
    start target target --listen "${HOST_IPV4[0]}" --listen "${HOST_IPV4[1]}" --guid $OUR_GUID \
        --control "$WORK/target" --state-dir "$WORK/state" --lun "$WORK/disk,size=${DISK_SIZE:-32M}" \
        "${allow[@]}" "$@"
}

# status_of attach|target JQ_FILTER
status_of() { "$TWINPATH" status --json --control "$WORK/$1" | jq -er "$2"; }
holds() { status_of "$@" >/dev/null; }

# await_status attach|target JQ_CONDITION
await_status() { wait_until 60 holds "$@" || { status_of "$1" 'del(.hcas)'; return 1; }; }

await_paths() { await_status attach '[.disks[].paths[].state] | all(. == "active")'; }

# await_more attach|target JQ_COUNTER: waits for it to grow by a few.
await_more() { await_status "$1" "$2 > $(status_of "$1" "$2") + 8"; }

# start_load in_host|in_guest FIO_OPTION...: verified I/O, until finish_load gives its verdict.
start_load() {
    rm -f "$WORK/stop"
    GUEST_TIMEOUT=300 "$1" timeout 300 "$INTEROP_DIR/lib/verified-load" "$WORK/stop" "${@:2}" &
    process_ids[load]=$!
    defer touch "$WORK/stop"
}

start_nbd_load() { start_load in_host --ioengine=nbd --uri="$NBD" "$@"; }

finish_load() {
    touch "$WORK/stop"
    await load
}

# round_trip URI GUEST_FILE SIZE: one write and one read of this size, at an offset of as much.
# Both must agree with the file behind the LUN.
round_trip() {
    random_file "$WORK/written" "$3"
    qemu-io -f raw "$1" -c "write -q -s $WORK/written $3 $3"
    in_guest cmp -n "$3" "$WORK/written" "$2" 0 "$3"
    qemu-img dd -f raw -O raw "if=$1" "of=$WORK/read" "bs=$3" skip=1 count=2
    cmp "$WORK/written" "$WORK/read"
}

# Programs in the guest.

# start_in_guest NAME COMMAND...: its output goes to $WORK/NAME.log. `await NAME` gives its status.
start_in_guest() {
    in_guest sh -c "echo \$\$ >$WORK/$1.pid; exec \"\$@\" >$WORK/$1.log 2>&1" sh "${@:2}" &
    process_ids[$1]=$!
    defer tail -n 40 "$WORK/$1.log"
    defer stop_in_guest "$1"
}

stop_in_guest() {
    [ -n "${process_ids[$1]:-}" ] || return 0
    in_guest sh -c "kill $(<"$WORK/$1.pid")"
    await "$1"
}

# start_on_ibverbs NAME ARGUMENT...: by way of the command in LAUNCHER, if that is set.
start_on_ibverbs() {
    # shellcheck disable=SC2086  # several words
    start_in_guest "$1" ${LAUNCHER:-} "$TWINPATH" "${@:2}" --provider ibverbs \
        --control "/dev/shm/$1.control"
    wait_until 60 is_ready "$1" "${process_ids[$1]}"
}

# holds_in_guest JQ_CONDITION: of the status of the guest's attach.
holds_in_guest() {
    in_guest "$TWINPATH" status --json --control /dev/shm/attach.control | jq -e "$1"
}

# Linux's two ends.

# Setting the target up is slow, so it is kept for as long as the cases want the same one.
use_linux_target() {
    (($# > 0)) || set -- --lun 16M --lun 16M:4096
    [ "$(cat "$GUEST_SHARE/target-options" 2>/dev/null)" != "$*" ] || return 0
    linux_target up "$@"
    echo "$*" >"$GUEST_SHARE/target-options"
}

# lio_counter NAME: of task management on LUN 0.
lio_counter() {
    in_guest sh -c "cat /sys/kernel/config/target/core/*_0/lun0/statistics/scsi_tgt_dev/$1"
}

linux_initiator() { in_guest "$INTEROP_DIR/guest/srp-initiator" "$@"; }

# log_in LINK [PARAMETER,...]: Linux logs in to our target. DISKS[LINK] is then LUN 0.
log_in() {
    defer linux_initiator logout
    # shellcheck disable=SC2034  # for the cases
    DISKS[$1]=$(linux_initiator login "$1" $OUR_GUID "dest=${HOST_IPV4[$1]}:5555${2:+,$2}")
}
