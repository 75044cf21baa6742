# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154  # the guest's shell expands quotes, and lib/ sets process_ids
# Block devices in the guest, which has ublk, and every capability that they can use. The target
# is on this machine.

readonly GUEST_MOUNT=/dev/shm/mnt

# script_in_guest SCRIPT: $DEVICE is the block device, and $MOUNT its mount point.
script_in_guest() {
    in_guest env "DEVICE=${DEVICE:-}" "MOUNT=$GUEST_MOUNT" "WORK=$WORK" bash -euxo pipefail -c "$1"
}

# launch_attach_in_guest OPTION...: under $LAUNCHER, if that is set.
launch_attach_in_guest() {
    rm -f "$WORK/attach.log"
    in_guest mkdir -p "$GUEST_MOUNT"
    # This ends a keeper that a failed case has left.
    [ -e "$WORK/attach.pid" ] || defer in_guest rm -rf "/dev/shm/state.${WORK##*.}"
    # shellcheck disable=SC2086  # a command and its options
    start_in_guest attach ${LAUNCHER:-} "$TWINPATH" attach --path "${GUEST_IPV4[0]},${HOST_IPV4[0]}" \
        --path "${GUEST_IPV4[1]},${HOST_IPV4[1]}" --target-id "$OUR_GUID" --provider ibverbs \
        --policy round-robin --connect-timeout 30s --control /dev/shm/attach.control \
        --state-dir "/dev/shm/state.${WORK##*.}" "$@"
}

# attach_in_guest OPTION...: sets $DEVICE.
attach_in_guest() {
    launch_attach_in_guest "$@"
    wait_until 120 is_ready attach "${process_ids[attach]}"
    DEVICE=$(grep -oP '^ready.* device=\K\S+' "$WORK/attach.log")
}

detach_in_guest() {
    in_guest "$TWINPATH" detach --control /dev/shm/attach.control
    await attach
    script_in_guest '
        if grep "$MOUNT " /proc/mounts; then exit 1; fi
        shopt -s nullglob
        [ -z "$(echo /dev/ublk[bc]* /dev/disk/by-id/twinpath-* /run/twinpath/*/)" ]'
}

ublk_carries_writes_flushes_and_discards() {
    random_file "$WORK/data" 1M
    serve
    attach_in_guest --block
    [[ $DEVICE == /dev/ublkb* ]] || fail "the device is $DEVICE"
    script_in_guest '
        dd if="$WORK/data" of=/dev/disk/by-id/twinpath-"$(grep -oP "wwid=\K\S+" "$WORK/attach.log")" \
            bs=1M seek=1 oflag=direct conv=fsync,nocreat
        cmp -n 1M "$WORK/data" "$DEVICE" 0 1M
        blkdiscard -f -o 1M -l 512K "$DEVICE"
        # PF_MEMALLOC_NOIO and PF_LOCAL_THROTTLE: the mark of an I/O flusher.
        read -ra stat <"/proc/$(<"$WORK/attach.pid")/stat"
        (((stat[8] & 0x180000) == 0x180000))'
    cmp -n 512K /dev/zero "$WORK/disk" 0 1M
    cmp -n 512K "$WORK/data" "$WORK/disk" 512K 1536K
    detach_in_guest
}

cut_under_load() {
    wait_until 60 holds_in_guest "[$LUN0.paths[].writes > 50] == [true, true]"
    defer mend_link 0
    cut_link 0
    wait_until 60 holds_in_guest "$LUN0.paths[0].failures > 0"
    finish_load
}

ublk_carries_verified_fio_across_a_cut() {
    serve
    attach_in_guest --block --block-driver ublk
    start_load in_guest --ioengine=libaio --direct=1 --filename="$DEVICE" --bsrange=4k-64k \
        --allow_file_create=0
    cut_under_load
    detach_in_guest
}

ublk_carries_ext4_across_a_cut() {
    random_file "$WORK/data" 4M
    serve
    attach_in_guest --mount "$GUEST_MOUNT" --mkfs ext4 --block-driver ublk
    script_in_guest 'cp "$WORK/data" "$MOUNT/"'
    start_load in_guest --ioengine=libaio --direct=1 --filename="$GUEST_MOUNT/load" --fsync=32
    cut_under_load
    detach_in_guest
    e2fsck -fn "$WORK/disk"
    debugfs -R 'cat /data' "$WORK/disk" | cmp - "$WORK/data"
}

# Twinpath and the writer share a cgroup that has 8 MiB to spare, for 24 MiB of dirty pages. Past
# that the kernel makes both of them reclaim and wait. With memory.max it would instead kill the
# writer whenever the disk is slow and all of the cgroup's pages are on their way to it.
buffered_writes_progress_under_memory_pressure() {
    in_guest modprobe -a fuse loop
    random_file "$WORK/data" 24M
    serve
    attach_in_guest --mount "$GUEST_MOUNT" --mkfs ext4 --block-driver "$1"
    script_in_guest '
        mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup
        echo +memory >/sys/fs/cgroup/cgroup.subtree_control
        group=$(mktemp -d -p /sys/fs/cgroup)
        grep -x -e -1000 "/proc/$(<"$WORK/attach.pid")/oom_score_adj"
        echo 8M >"$group/memory.high"
        cat "$WORK/attach.pid" >"$group/cgroup.procs"
        echo $$ >"$group/cgroup.procs"
        dd if="$WORK/data" of="$MOUNT/data" bs=64k conv=fsync
        grep -E "^high [1-9]" "$group/memory.events"'
    detach_in_guest
    debugfs -R 'cat /data' "$WORK/disk" | cmp - "$WORK/data"
}

# The guest's kernel, unlike some that run test/run, reads partition tables.
partitions_are_found_on() {
    in_guest modprobe -a fuse loop
    truncate -s 32M "$WORK/disk"
    # A DOS table with one partition of 16 MiB, at 1 MiB.
    printf '\0\0\0\0\x83\0\0\0\0\x08\0\0\0\x80\0\0' | dd of="$WORK/disk" bs=1 seek=446 conv=notrunc
    printf '\x55\xaa' | dd of="$WORK/disk" bs=1 seek=510 conv=notrunc
    serve
    attach_in_guest --block --block-driver "$1"
    wait_until 30 in_guest test -b "${DEVICE}p1"
    script_in_guest 'blockdev --rereadpt "$DEVICE"; [ "$(blockdev --getsz "${DEVICE}p1")" = 32768 ]'
    detach_in_guest
    in_guest test ! -e "${DEVICE}p1"
    attach_in_guest --mount "$GUEST_MOUNT" --mkfs ext4 --overwrite --block-driver "$1"
    in_guest test ! -e "${DEVICE}p1"
    detach_in_guest
}

# The tests of stalls, busy devices and forced stops that test/run makes on this machine's FUSE.
kernel_disk_tests_pass_on() {
    local suite=$BUILD/test/tools/export/export_test
    [ -x "$suite" ] || skip "$suite is not built"
    in_guest modprobe -a ublk_drv fuse loop ext4
    defer cat "$WORK/output"
    GUEST_TIMEOUT=900 in_guest unshare --mount sh -ec '
        cp "$0" /dev/shm/export_test
        exec >"$3" 2>&1
        mount -t tmpfs tmpfs /tmp # which may hide the build and the share
        TWINPATH_TEST_BLOCK_DRIVER=$2 exec /dev/shm/export_test --gtest_filter="$1"' \
        "$suite" "${GTEST_FILTER:-Kernel.*}" "$1" "$WORK/output"
    grep -qF 'OK ] Kernel.' "$WORK/output" || fail "no test ran"
}

always ublk_carries_writes_flushes_and_discards
in_full ublk_carries_verified_fio_across_a_cut
in_full ublk_carries_ext4_across_a_cut
in_full buffered_writes_progress_under_memory_pressure ublk
in_full buffered_writes_progress_under_memory_pressure fuse
in_full partitions_are_found_on ublk
in_full partitions_are_found_on fuse
in_full kernel_disk_tests_pass_on ublk
in_full kernel_disk_tests_pass_on fuse
