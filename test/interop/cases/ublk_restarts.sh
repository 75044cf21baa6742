# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154  # the guest's shell expands quotes, and lib/ sets process_ids
# ublk's user recovery: mounts in the guest that outlast the process that serves them. It builds on
# ublk.sh.

# mount_in_guest OPTION...: always the same command, so that it takes over.
mount_in_guest() { GUEST_TIMEOUT=900 attach_in_guest --mount "$GUEST_MOUNT" --block-driver ublk "$@"; }

# serve_file_system ext4|xfs
serve_file_system() {
    DISK_SIZE=32M
    [ "$1" = ext4 ] || DISK_SIZE=300M
    truncate -s $DISK_SIZE "$WORK/disk"
    "mkfs.$1" -q "$WORK/disk"
    serve
    in_guest dmesg --clear
}

# signal_in_guest SIGNAL NAME
signal_in_guest() { in_guest sh -c "kill -$1 $(<"$WORK/$2.pid")"; }

kill_attach_in_guest() {
    signal_in_guest KILL attach
    exits_with 137 await attach
}

note_keeper() { in_guest pgrep -P "$(<"$WORK/attach.pid")" -x twinpath-keeper >"$WORK/keeper.pid"; }
has_new_keeper() { note_keeper && [ "$(<"$WORK/keeper.pid")" != "$1" ]; }

# One fio for the whole case, since the pause between two would hide a fault.
start_mount_load() {
    GUEST_TIMEOUT=900 start_in_guest load fio --name=verify --thread --filename="$GUEST_MOUNT/load" \
        --size=4M --ioengine=libaio --direct=1 --rw=randwrite --bsrange=4k-16k --iodepth=16 --fsync=32 \
        --loops=1000000 --verify=crc32c --verify_fatal=1 --verify_backlog=32 --verify_state_save=0 \
        --serialize_overlap=1 --output-format=json --output="$WORK/load.json"
    await_load
}

# The target counts, since asking the guest takes much longer.
await_load() {
    local written='[.luns[].writes] | add'
    await_status target "$written > $(status_of target "$written") + 64"
}

finish_mount_load() {
    signal_in_guest INT load
    await load || true
    sed -n '/^{/,$p' "$WORK/load.json" | jq -en 'input.jobs[0] | .error == 0 and .read.total_ios > 0'
}

# kernel_log_lacks [REGEX]: nor has it a warning.
kernel_log_lacks() {
    in_guest dmesg >"$WORK/dmesg"
    ! grep -A40 -E "WARNING:|BUG:|Oops|blocked for more${1:+|$1}" "$WORK/dmesg" || fail "the kernel complains"
}

# detach_and_check ext4|xfs
detach_and_check() {
    script_in_guest '[ "$(grep -c " $MOUNT " /proc/mounts)" = 1 ]'
    detach_in_guest
    if [ "$1" = ext4 ]; then e2fsck -fn "$WORK/disk"; else xfs_repair -n -f "$WORK/disk"; fi
}

# Each of these is a pause for the load.

by_restart() { in_guest "$TWINPATH" restart --control /dev/shm/attach.control; }

by_hand_over() {
    signal_in_guest USR2 attach
    await attach
    mount_in_guest
}

by_kill() {
    kill_attach_in_guest
    mount_in_guest
}

by_kill_of_keeper() {
    note_keeper
    signal_in_guest KILL keeper
    wait_until 30 has_new_keeper "$(<"$WORK/keeper.pid")"
}

by_restart_of_target() { twinpath restart --control "$WORK/target"; }

by_kill_of_target() {
    kill_now target
    serve
}

# ublk_mount_outlasts ext4|xfs EVENT...
ublk_mount_outlasts() {
    local event
    serve_file_system "$1"
    mount_in_guest
    script_in_guest 'echo unflushed >"$MOUNT/file"'
    start_mount_load
    for event in "${@:2}"; do
        echo "== $event"
        "by_$event"
        await_load
    done
    finish_mount_load
    in_guest grep unflushed "$GUEST_MOUNT/file"
    detach_and_check "$1"
    kernel_log_lacks 'I/O error'
}

# Stops the target, and has more writes waiting than the queue has tags. The kernel then has no
# command of the server's, by which to notice its end.
fill_the_queue() {
    script_in_guest 'fallocate -l 1M "$MOUNT/full"; dd if=/dev/zero of="$MOUNT/full" bs=1M count=1 conv=notrunc,fsync'
    kill -STOP "${process_ids[target]}"
    defer kill -CONT "${process_ids[target]}"
    GUEST_TIMEOUT=300 start_in_guest writer fio --name=writer --thread --filename="$GUEST_MOUNT/full" \
        --size=1M --ioengine=libaio --direct=1 --rw=randwrite --iodepth=100 --verify=crc32c \
        --verify_fatal=1 --verify_state_save=0
    wait_until 60 script_in_guest \
        'read -r reads writes <"/sys/block/${DEVICE#/dev/}/inflight"; test $((reads + writes)) -ge 64'
}

ublk_is_taken_over_with_its_queue_full() {
    serve_file_system ext4
    mount_in_guest
    fill_the_queue
    signal_in_guest "$1" attach
    await attach || [ "$1" = KILL ]
    kill -CONT "${process_ids[target]}"
    mount_in_guest
    await writer
    detach_and_check ext4
    kernel_log_lacks 'I/O error'
}

# strace kills a successor as it enters a system call. Each control command has a ring of its own:
# the first begins the recovery, and the second ends it. Between them the device is opened and mapped.
ublk_outlasts_a_kill_in_the_middle_of_a_take_over() {
    command -v strace >/dev/null || skip "strace is not installed"
    local point
    serve_file_system ext4
    mount_in_guest
    start_mount_load
    local character_device=${DEVICE/ublkb/ublkc}
    for point in "/dev/ublk-control openat 1" "$character_device openat 1" "$character_device mmap 1" \
        "/dev/ublk-control openat 2" "/dev/ublk-control close 2"; do
        echo "== $point"
        read -r path call count <<<"$point"
        kill_attach_in_guest
        LAUNCHER="strace -o /dev/null -P $path -e inject=$call:signal=KILL:when=$count" \
            launch_attach_in_guest --mount "$GUEST_MOUNT" --block-driver ublk
        exits_with 137 await attach
        mount_in_guest
        await_load
    done
    finish_mount_load
    detach_and_check ext4
    kernel_log_lacks 'I/O error'
}

has_no_ublk_device() { in_guest sh -c '! ls /dev | grep ublk[bc]'; }

ublk_fails_io_and_goes_without_a_successor() {
    serve_file_system ext4
    mount_in_guest --no-path-timeout 30s
    script_in_guest 'echo flushed >"$MOUNT/file"; sync -f "$MOUNT"'
    fill_the_queue
    kill_attach_in_guest
    exits_with 1 await writer
    wait_until 30 has_no_ublk_device
    exits_with 1 in_guest grep " $GUEST_MOUNT " /proc/mounts
    kill -CONT "${process_ids[target]}"
    mount_in_guest
    in_guest grep flushed "$GUEST_MOUNT/file"
    detach_and_check ext4
    kernel_log_lacks
}

ublk_is_cleared_after_a_kill_of_attach_and_keeper() {
    serve_file_system ext4
    mount_in_guest
    script_in_guest 'echo flushed >"$MOUNT/file"; sync -f "$MOUNT"'
    note_keeper
    fill_the_queue
    signal_in_guest STOP keeper
    kill_attach_in_guest
    signal_in_guest KILL keeper
    kill -CONT "${process_ids[target]}"
    mount_in_guest
    exits_with 1 await writer
    in_guest grep flushed "$GUEST_MOUNT/file"
    detach_and_check ext4
    kernel_log_lacks
}

always ublk_mount_outlasts ext4 kill
for file_system in ext4 xfs; do
    in_full ublk_mount_outlasts $file_system restart hand_over kill_of_keeper kill restart_of_target kill_of_target
done
in_full ublk_is_taken_over_with_its_queue_full KILL
in_full ublk_is_taken_over_with_its_queue_full USR2
in_full ublk_outlasts_a_kill_in_the_middle_of_a_take_over
in_full ublk_fails_io_and_goes_without_a_successor
in_full ublk_is_cleared_after_a_kill_of_attach_and_keeper
