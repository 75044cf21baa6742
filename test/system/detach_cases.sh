# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and lab's shell expands quotes
# A plain detach writes everything or stays in service, and a forced stop keeps what it can.

# Leaves the file "data" in the page cache, as mnt/data.
start_dirty_mount() {
    need_mounting
    prepare
    mkdir mnt
    head -c 4M /dev/urandom >data
    start_target --lun disk.img --size 32M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4 "$@"
    sync -f mnt
    cp data mnt/
}

expect_data_on_the_image() {
    wait "$attach_pid"
    e2fsck -fn disk.img
    debugfs -R 'cat /data' disk.img | cmp - data
}

detaches_with_its_data() {
    await_status '.disks[0].state == "healthy" and .disks[0].requests_in_flight == 0'
    twinpath detach
    expect_data_on_the_image
}

expect_in_service() {
    mountpoint mnt
    nbdinfo --size "$nbd"
}

bytes_written() { twinpath status --json | jq '[.disks[0].paths[].written_bytes] | add'; }

# Its writes would fail at once, and take the dirty pages with them.
detach_leaves_dirty_pages_alone_once_the_disk_has_failed() {
    start_dirty_mount --no-path-timeout 100ms
    twinpath fault all down
    await_status '.disks[0].state == "failed"'
    refuses 1 "waiting for a path" twinpath detach
    expect_in_service
    twinpath fault all clear
    detaches_with_its_data
}
run_case detach_leaves_dirty_pages_alone_once_the_disk_has_failed

detach_keeps_dirty_pages_while_the_target_is_full() {
    need_mounting
    prepare
    mkdir mnt small
    mount -t tmpfs -o size=24M small small
    defer umount small
    ln -s small/disk.img .
    head -c 4M /dev/urandom >data
    start_target --lun small/disk.img --size 64M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    cp data mnt/
    exits_with 1 dd if=/dev/zero of=small/filler bs=1M
    # ext4's own writes to blocks that the image has go on for 10 s, and the refusal comes 10 s later.
    hang_seconds=40 refuses 1 "--force" twinpath detach
    expect_in_service
    rm small/filler
    sync -f mnt
    detaches_with_its_data
}
run_case detach_keeps_dirty_pages_while_the_target_is_full

detach_refuses_when_the_paths_die_in_its_midst() {
    start_dirty_mount --path-timeout 2s
    local before detach
    before=$(bytes_written)
    twinpath fault all bandwidth 1M
    refuses 1 "waiting for a path" twinpath detach &
    detach=$!
    await_status "[.disks[0].paths[].written_bytes] | add > $before"
    twinpath fault all down
    wait "$detach"
    expect_in_service
    twinpath fault all clear
    detaches_with_its_data
}
run_case detach_refuses_when_the_paths_die_in_its_midst

detach_refuses_while_the_target_is_frozen() {
    start_dirty_mount
    kill -STOP "$target_pid"
    defer kill -CONT "$target_pid"
    refuses 1 "--force" twinpath detach
    expect_in_service
    kill -CONT "$target_pid"
    detaches_with_its_data
}
run_case detach_refuses_while_the_target_is_frozen

detach_works_after_the_keeper_was_killed() {
    start_dirty_mount
    kill_the_keeper
    exec 9<mnt
    refuses 1 "is busy" twinpath detach
    exec 9<&-
    detaches_with_its_data
}
run_case detach_works_after_the_keeper_was_killed

detach_keeps_a_devices_dirty_pages_until_a_path_returns() {
    need_mounting
    prepare
    head -c 1M /dev/urandom >data
    start_target --lun disk.img --size 16M
    start_attach "${both_paths[@]}" --block
    local link
    link=/dev/disk/by-id/twinpath-$(twinpath status --json | jq -r '.disks[0].wwid')
    kill_the_keeper
    await_status '.disks[0].requests_in_flight == 0'
    wait_until 10 blockdev --getsize64 "$link"
    dd if=data of="$link" conv=nocreat
    twinpath fault all down
    refuses 1 "waiting for a path" twinpath detach
    twinpath fault all clear
    await_status '.disks[0].state == "healthy" and .disks[0].requests_in_flight == 0'
    twinpath detach
    cmp -n 1M data disk.img
}
run_case detach_keeps_a_devices_dirty_pages_until_a_path_returns

write_without_flushing() {
    fio --name=w --ioengine=nbd --uri="$nbd" --rw=write --size=4k >/dev/null
}

detach_refuses_unflushed_nbd_writes_with_no_path() {
    start_both
    write_without_flushing
    twinpath fault all down
    refuses 1 "waiting for a path" twinpath detach
    nbdinfo --size "$nbd"
    twinpath fault all clear
    await_status '.disks[0].state == "healthy" and .disks[0].requests_in_flight == 0'
    twinpath detach
    wait "$attach_pid"
}
run_case detach_refuses_unflushed_nbd_writes_with_no_path

detach_after_lost_writes_says_what_happened() {
    start_dirty_mount --no-path-timeout 100ms
    twinpath fault all down
    exits_with 1 sync mnt/data
    twinpath fault all clear
    await_status '.disks[0].state == "healthy"'
    exits_with 1 twinpath detach 2>errors
    grep "detached, but .* writes .* had failed" errors
    if grep -e --force errors || mountpoint mnt; then fail "it did not go through"; fi
    exits_with 1 wait "$attach_pid"
}
run_case detach_after_lost_writes_says_what_happened

# For longer than it would wait with no path, and although the mount is busy.
a_signal_waits_for_a_slow_disk() {
    start_dirty_mount
    exec 9<mnt
    on_target fault target hold-write
    kill -TERM "$attach_pid"
    sleep 6
    on_target fault target release
    expect_data_on_the_image
}
run_case a_signal_waits_for_a_slow_disk

# Restarts the target as after a reboot of its host.
reboot_the_target() {
    kill -KILL "$target_pid"
    wait_until 5 has_ended "$target_pid"
    cat /proc/sys/kernel/random/uuid >boot_id
    serve target unshare --mount sh -ec \
        'mount --bind boot_id /proc/sys/kernel/random/boot_id; exec twinpath target "$@"' sh \
        --listen "$net.21" --listen "$net.22" --control "$work/target.control" --lun disk.img
}

lose_the_targets_cache() {
    reboot_the_target
    twinpath fault all qp-error
    wait_until 15 sh -c 'twinpath status | grep "lost its cache"'
    await_status '.disks[0].state == "healthy"'
}

a_lost_cache_fails_every_flush_of_a_device() {
    need_mounting
    prepare
    start_target --lun disk.img --size 16M
    start_attach "${both_paths[@]}" --block
    local device
    device=$(grep -oP 'device=\K\S+' attach.out)
    dd if=/dev/urandom of="$device" bs=4k count=1 oflag=direct
    lose_the_targets_cache
    exits_with 1 disk_io -c flush
    disk_io -c flush
    exits_with 1 sync "$device"
    exits_with 1 sync "$device"
    refuses 1 "lost its cache" twinpath detach
    exits_with 1 wait "$attach_pid"
}
run_case a_lost_cache_fails_every_flush_of_a_device

a_lost_cache_fails_the_writers_flush_though_another_client_flushed_first() {
    need_root
    prepare
    start_target --lun disk.img --size 16M
    start_attach "${both_paths[@]}"
    mkfifo orders
    qemu-io -f raw -t writeback "$nbd" <orders &
    local writer=$!
    defer end_process "$writer"
    exec 9>orders
    echo 'write 0 4k' >&9
    await_status '[.disks[0].paths[].writes] | add > 0'
    lose_the_targets_cache 9>&-
    exits_with 1 disk_io -c flush
    echo flush >&9
    exec 9>&-
    exits_with 1 wait "$writer"
    twinpath detach
}
run_case a_lost_cache_fails_the_writers_flush_though_another_client_flushed_first

detach_reports_a_lost_cache_that_no_client_heard_of() {
    need_root
    prepare
    start_target --lun disk.img --size 16M
    start_attach "${both_paths[@]}"
    write_without_flushing
    lose_the_targets_cache
    refuses 1 "not every client was told" twinpath detach
    exits_with 1 wait "$attach_pid"
}
run_case detach_reports_a_lost_cache_that_no_client_heard_of
