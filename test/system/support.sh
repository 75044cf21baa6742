# shellcheck shell=bash
# shellcheck disable=SC2034  # the variables are for the cases

# Gives the case a folder to work in, and loopback addresses of its own.
prepare() {
    work=$(mktemp -d -t twinpath-test.XXXXXX)
    defer rm -rf --one-file-system "$work"
    cd "$work" || exit
    net=127.$((64 + RANDOM % 8)).$((RANDOM % 256))
    both_paths=(--path "$net.11,$net.21" --path "$net.12,$net.22")
    nbd="nbd+unix:///?socket=$work/nbd"
    export TWINPATH_CONTROL=$work/attach.control
}

end_process() {
    signal_unless_ended TERM "$1"
    signal_unless_ended CONT "$1"
    wait_until 15 has_ended "$1" || signal_unless_ended KILL "$1"
}

# serve NAME COMMAND...: starts it, waits for its ready line, and leaves its ID in $served.
serve() {
    local output=$work/$1.out
    shift
    : >"$output"
    "$@" >"$output" &
    served=$!
    defer end_process "$served"
    wait_until 20 grep -q ^ready "$output"
}

start_target() {
    serve target twinpath target --listen "$net.21" --listen "$net.22" --control "$work/target.control" \
        --state-dir "$work/state" "$@"
    target_pid=$served
}

start_attach() {
    serve attach twinpath attach --nbd "$work/nbd" --control "$TWINPATH_CONTROL" --state-dir "$work/state" "$@"
    attach_pid=$served
}

start_both() {
    prepare
    start_target --lun mem:64M
    start_attach "${both_paths[@]}" "$@"
}

keeper_of_attach() { pgrep -P "$attach_pid" -x twinpath-keeper; }
keeper_is_not() { keeper_of_attach | grep -qvx "$1"; }

kill_the_keeper() {
    local keeper
    wait_until 10 keeper_is_not none
    keeper=$(keeper_of_attach)
    kill -KILL "$keeper"
    wait_until 10 keeper_is_not "$keeper"
}

on_target() { twinpath "$@" --control "$work/target.control"; }

# json_is JQ_CONDITION [FILE]. A plain `jq -e` of version 1.6 succeeds on empty input.
json_is() { jq -en "input | ($1)" "${@:2}" >/dev/null; }

status_is() { twinpath status --json | json_is "$1"; }
target_status_is() { on_target status --json | json_is "$1"; }
expect_status() { status_is "$1" || fail "not so: $1"$'\n'"$(twinpath status)"; }
await_status() { wait_until 15 status_is "$1" || expect_status "$1"; }

# It loops, since fio notices a stale block only in a job that is not time_based.
verified_fio() {
    fio --name=verify --ioengine=nbd --uri="$nbd" --rw=randwrite --iodepth=32 --loops=1000000 \
        --verify=crc32c --verify_backlog=256 --verify_state_save=0 --serialize_overlap=1 "$@"
}

# start_load SECONDS [OPTION...]: returns once writes flow. `wait "$load_pid"` gives the verdict.
start_load() {
    local writes
    writes=$(twinpath status --json | jq '[.disks[].paths[].writes] | add')
    verified_fio --runtime="$1" "${@:2}" &
    load_pid=$!
    defer end_process "$load_pid"
    await_status "[.disks[].paths[].writes] | add > $writes"
}

disk_io() { qemu-io -f raw "$nbd" "$@"; }

# refuses STATUS PART_OF_MESSAGE COMMAND...: it exits so, with that on its one line of errors.
refuses() {
    local expected=$1 part=$2 message status=0
    shift 2
    message=$(timeout "${hang_seconds:-20}" "$@" 2>&1 >/dev/null) || status=$?
    message=$(grep -vE ' (info|warning): ' <<<"$message" || true)
    ((status == expected)) || fail "status $status, not $expected, from $*: $message"
    [[ $message == *"$part"* && $message != *$'\n'* ]] || fail "wrong message from $*: $message"
}

need_root() { ((EUID == 0)) || skip "it needs root"; }

# Leaves in $inside the command that enters a new network namespace, which has only loopback.
make_namespace() {
    need_root
    unshare --net true || skip "it needs network namespaces"
    serve namespace unshare --net sh -c 'ip link set lo up && echo ready && exec sleep 120'
    inside=(nsenter "--net=/proc/$served/ns/net")
}

serve_inside() {
    serve "$1" "${inside[@]}" twinpath "$@" --control "$work/$1.control" --state-dir state 2>"$1.log"
}

need_mounting() {
    need_root
    [[ -c /dev/fuse && -c /dev/loop-control ]] || skip "it needs /dev/fuse and loop devices"
}

# The build may lie where nobody else can reach it, so this runs a copy.
without_privilege() {
    if ((EUID != 0)); then
        "$@"
        return
    fi
    mkdir -p "$work/bin"
    cp "$(command -v twinpath)" "$work/bin/"
    chown -R nobody "$work"
    PATH=$work/bin:$PATH setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
}
