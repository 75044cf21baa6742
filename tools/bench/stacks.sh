# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh and compare set the variables
# The stacks that compare measures. Each has a function that starts it, after what it needs, and
# sets client[STACK] to the lines of fio options that reach it.

readonly LUN_SIZE=256M IQN=iqn.2026-01.invalid.twinpath:bench
network=127.78.$((RANDOM % 250))
iscsi_port=$((20000 + RANDOM % 10000))
iscsi_url=iscsi://127.0.0.1:$iscsi_port/$IQN/1
declare -A client is_started

# need NAME: starts it unless it runs already.
need() {
    [ -z "${is_started[$1]:-}" ] || return 0
    is_started[$1]=yes
    "start_${1//-/_}"
}

reach() { client[$1]=$(printf '%s\n' "${@:2}"); }
reach_by_nbd() { reach "$1" --ioengine=nbd --uri="nbd+unix:///?socket=$work/$1.sock"; }
reach_by_device() { reach "$1" --ioengine=libaio --direct=1 --filename="$2"; }

start_target() {
    local lun=mem:$LUN_SIZE
    [ "$store" = mem ] || lun=$work/$1.img,size=$LUN_SIZE
    serve target --link "$1" --threads "$threads" --listen "$network.1" --listen "$network.2" \
        --lun "$lun" --control "$work/target-$1" --state-dir "$work/state"
}
start_target_roce() { start_target roce; }
start_target_shm() { start_target shm; }

start_engine() {
    require_engine
    need "target-$1"
    reach "$1" --ioengine="external:$engine" --link="$1" --threads="$threads" \
        --paths="$network.11,$network.1 $network.12,$network.2" --state_dir="$work/state"
}
start_roce() { start_engine roce; }
start_shm() { start_engine shm; }

# start_attach NUMBER OPTION...
start_attach() {
    need target-roce
    serve attach --path "$network.${1}1,$network.1" --path "$network.${1}2,$network.2" \
        --threads "$threads" --state-dir "$work/state" --control "$work/attach-$1" "${@:2}"
}

start_nbd() {
    start_attach 2 --nbd "$work/nbd.sock"
    reach_by_nbd nbd
}

start_block() {
    local device
    # The other stacks write to the same LUN.
    start_attach 3 --block --shared
    device=$(sed -n 's/^ready.* device=\([^ ]*\).*/\1/p' "$work/log")
    [ -b "$device" ] || die "attach made no block device"
    reach_by_device block "$device"
    notes+=("Twinpath's block device was $device.")
}

start_tgt() {
    local admin=(tgtadm --control-port "$iscsi_port" --lld iscsi)
    require tgtd
    head -c "$LUN_SIZE" /dev/urandom >"$work/tgt.img"
    at_end rm -f "/var/run/tgtd/socket.$iscsi_port"{,.lock}
    start tgtd --foreground --control-port "$iscsi_port" --iscsi "portal=127.0.0.1:$iscsi_port"
    await "${admin[@]}" --op new --mode target --tid 1 --targetname "$IQN"
    "${admin[@]}" --op new --mode logicalunit --tid 1 --lun 1 --backing-store "$work/tgt.img"
    "${admin[@]}" --op bind --mode target --tid 1 --initiator-address 127.0.0.1
}

# It is its own client.
start_iscsi_perf() {
    require iscsi-perf
    need tgt
}

start_qemu_nbd() {
    require qemu-nbd
    need tgt
    start qemu-nbd --persistent --format=raw --cache=none --socket="$work/qemu-nbd.sock" "$iscsi_url"
    await test -S "$work/qemu-nbd.sock"
    reach_by_nbd qemu-nbd
}

start_nbdkit() {
    require nbdkit
    truncate -s "$LUN_SIZE" "$work/nbdkit.img"
    start nbdkit --foreground --unix "$work/nbdkit.sock" file "$work/nbdkit.img"
    await test -S "$work/nbdkit.sock"
    reach_by_nbd nbdkit
}

start_qemu_storage_daemon() {
    local file=$work/fuse.img device
    require qemu-storage-daemon losetup
    need tgt
    touch "$file"
    start qemu-storage-daemon --blockdev \
        "iscsi,node-name=disk,transport=tcp,portal=127.0.0.1:$iscsi_port,target=$IQN,lun=1,cache.direct=on" \
        --export "fuse,id=disk,node-name=disk,mountpoint=$file,writable=on"
    await test -s "$file"
    device=$(losetup --find --show --direct-io=on "$file")
    at_end detach_loop "$device"
    reach_by_device qemu-storage-daemon "$device"
}

detach_loop() {
    losetup --detach "$1"
    # udev may still have it open, and the file cannot be unmounted until it lets go.
    (await test ! -e "/sys/block/${1##*/}/loop")
}

# stack_fio STACK OPTION...
stack_fio() {
    local options
    mapfile -t options <<<"${client[$1]}"
    fio --name=bench --thread "${options[@]}" --output-format=json "${@:2}" 2>>"$work/log" ||
        die "fio failed on $1:"$'\n'"$(tail "$work/log")"
}

# Writes every block and reads it back, so that no stack is timed on a disk that holds nothing.
fill() {
    [ -n "${client[$1]:-}" ] || return 0
    # One small request at a time: QEMU 7.2's FUSE export fails this check with writes of 1 MiB.
    stack_fio "$1" --rw=write --bs=128k --verify=crc32c --verify_state_save=0 >/dev/null
}

# Prints a result, as fio_result does. iscsi-perf only reads, and does not report latency.
run_iscsi_perf() {
    local size depth options=(-b 8 -r) iops
    IFS=- read -r _ size depth <<<"$1"
    [ "$size" = 4k ] || options=(-b 2048)
    iops=$(iscsi-perf -m "$depth" -t "$2" "${options[@]}" "$iscsi_url" 2>>"$work/log" | tr '\r' '\n' |
        sed -n 's/.*iops average \([0-9]*\).*/\1/p' | tail -n 1)
    [ -n "$iops" ] || die "iscsi-perf failed:"$'\n'"$(tail "$work/log")"
    echo "{\"iops\": $iops, \"ios\": $((iops * $2))}"
}

# run STACK WORKLOAD SECONDS: prints a result.
run() {
    local options
    if [ "$1" = iscsi-perf ]; then
        run_iscsi_perf "$2" "$3"
        return
    fi
    mapfile -t options < <(workload_options "$2")
    stack_fio "$1" "${options[@]}" --runtime="$3" | fio_result
}
