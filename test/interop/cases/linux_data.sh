# shellcheck shell=bash
# Our initiator and Linux's target: what is durable, which LUN is which, and who may write.

readonly TRACING=/sys/kernel/tracing
readonly CDB_FUA_WRITE='8a 08' CDB_FLUSH=35 CDB_UNMAP=42 CDB_WRITE_SAME=93

# LIO's trace shows which commands it has completed.
start_trace() {
    in_guest mount -t tracefs tracefs $TRACING
    defer in_guest sh -c "echo >$TRACING/set_event; umount $TRACING"
    in_guest sh -c "echo >$TRACING/trace; echo target_cmd_complete >$TRACING/set_event"
}

has_completed() { in_guest grep -E "status GOOD.*CDB $1" $TRACING/trace; }

# holds_in_lun QEMU_IO_OPTION...: of the start of the file behind LUN 0.
holds_in_lun() {
    in_guest dd if=/dev/shm/lun0 "of=$WORK/lun" bs=256K count=1
    qemu-io -f raw "$WORK/lun" "$@"
}

# forces_a_write on|off: LIO takes FUA only with its cache on.
forces_a_write_with_the_cache() {
    use_linux_target --lun 16M --lun 16M:4096 --cache "$1"
    start_trace
    attach --path "$PATH0"
    qemu-io -f raw -t writeback "$NBD" -c 'write -P 1 0 256K' -c flush -c 'write -f -P 2 0 64K' \
        -c 'write -f -z 64K 64K'
    has_completed "$CDB_FLUSH"
    if [ "$1" = on ]; then has_completed "$CDB_FUA_WRITE"; else exits_with 1 has_completed "$CDB_FUA_WRITE"; fi
    holds_in_lun -c 'read -P 2 0 64K' -c 'read -P 0 64K 64K' -c 'read -P 1 128K 128K'
}

# LIO says nothing when this changes.
forces_a_write_after_the_cache_was_turned_off() {
    use_linux_target --lun 16M --cache on
    attach --path "$PATH0"
    defer linux_target down
    in_guest sh -c 'echo 0 >/sys/kernel/config/target/core/fileio_0/lun0/attrib/emulate_write_cache'
    qemu-io -f raw -t writeback "$NBD" -c 'write -f -P 3 0 64K'
    holds_in_lun -c 'read -P 3 0 64K'
}

trims_and_zeroes() {
    use_linux_target --lun 16M --thin on
    start_trace
    attach --path "$PATH0"
    qemu-io -f raw -t writeback -d unmap "$NBD" -c 'write -P 1 0 256K' -c 'discard 64K 64K' \
        -c 'write -z 128K 64K'
    has_completed "$CDB_UNMAP"
    has_completed "$CDB_WRITE_SAME"
    holds_in_lun -c 'read -P 1 0 64K' -c 'read -P 0 64K 128K' -c 'read -P 1 192K 64K'
}

# flush_after_a_restart STATUS [COMMAND...]: the command runs in the guest while the target is down.
flush_after_a_restart() {
    local orders
    use_linux_target --lun 16M --cache on
    attach "${BOTH_PATHS[@]}"
    await_paths
    mkfifo "$WORK/orders"
    qemu-io -f raw -t writeback "$NBD" <"$WORK/orders" &
    # shellcheck disable=SC2034  # for await
    process_ids["writer"]=$!
    defer kill_now writer
    exec {orders}>"$WORK/orders"
    echo 'write -P 7 0 64K' >&"$orders"
    await_status attach "([$LUN0.paths[].writes] | add) > 0"
    linux_target down
    (($# == 1)) || in_guest "${@:2}"
    use_linux_target --lun 16M --cache on
    await_status attach "[$LUN0.paths[].logins > 1] == [true, true]"
    echo flush >&"$orders"
    exec {orders}>&-
    exits_with "$1" await writer
}

a_flush_passes_if_a_restart_lost_nothing() { flush_after_a_restart 0; }

a_flush_fails_if_a_restart_lost_one_sector() {
    flush_after_a_restart 1 dd if=/dev/zero of=/dev/shm/lun0 seek=77 count=1 conv=notrunc
    holds attach "$LUN0.note | contains(\"lost its cache\")"
}

# keeps_apart_luns_with_serials FIRST SECOND: LIO gives both the same WWID.
keeps_apart_luns_with_serials() {
    local lun wwid
    use_linux_target --lun 16M --serial "$1" --lun 16M --serial "$2"
    attach "${BOTH_PATHS[@]}" --policy round-robin
    holds attach '[.disks[].wwid | sub("-lun[01]$"; "")] | length == 2 and .[0] == .[1]'
    for lun in 0 1; do
        wwid=$(status_of attach ".disks[] | select(.lun == $lun).wwid")
        round_trip "nbd+unix:///$wwid?socket=$WORK/nbd" "/dev/shm/lun$lun" 64K
    done
}

# Each link stands for a host.
admits_one_writer_at_a_time() {
    local first=(--path "$PATH0" --block) second=(attach --path "$PATH1" --state-dir "$WORK/state2"
        --control "$WORK/second" --connect-timeout 30s --block --run true)
    [[ -c /dev/fuse && -c /dev/loop-control ]] || skip "it needs /dev/fuse and loop devices"
    use_linux_target --names gid --lun 16M --allow "$(twinpath discover --path "$PATH0" --print-ids)" \
        --allow "$(twinpath discover --path "$PATH1" --print-ids)"
    defer linux_target down
    attach "${first[@]}"
    refuses "the host at ${HOST_IPV4[0]} has it" twinpath "${second[@]}"
    kill_now attach
    refuses --take-over twinpath "${second[@]}"
    attach "${first[@]}"
    round_trip "$NBD" /dev/shm/lun0 64K
    stop attach
    twinpath "${second[@]}"

    attach "${first[@]}"
    twinpath "${second[@]}" --take-over
    exits_with 1 qemu-io -f raw "$NBD" -c 'write 0 4K'
    stop attach || true
    prints 'None' in_guest cat /sys/kernel/config/target/core/fileio_0/lun0/pr/res_pr_registered_i_pts
}

always forces_a_write_with_the_cache off
in_full forces_a_write_with_the_cache on
in_full forces_a_write_after_the_cache_was_turned_off
in_full a_flush_passes_if_a_restart_lost_nothing
always a_flush_fails_if_a_restart_lost_one_sector
in_full trims_and_zeroes
in_full keeps_apart_luns_with_serials vol1 lun1
in_full keeps_apart_luns_with_serials none none
always admits_one_writer_at_a_time
