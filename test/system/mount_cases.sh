# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and lab's shell expands quotes
# Block devices and file systems.

prepare_mount() {
    need_mounting
    prepare
    mkdir mnt
}

a_tree_copied_during_a_cut_is_intact() {
    prepare_mount
    mkdir tree out
    cp -rL /usr/include/linux /usr/include/boost/intrusive tree/
    head -c 48M /dev/urandom >tree/large
    twinpath lab --lun disk.img --size 256M --mount mnt --mkfs ext4 --run '
        set -e
        written() { twinpath status --json | jq ".disks[0].paths[0].written_bytes"; }
        by_mkfs=$(written)
        twinpath fault all bandwidth 30M
        (cp -a tree "$TWINPATH_MOUNT/" && sync -f "$TWINPATH_MOUNT") &
        until [ "$(written)" -gt $((by_mkfs + 4000000)) ]; do sleep 0.02; done
        twinpath fault hca0 cut
        twinpath fault hca1 clear
        wait $!
        twinpath status --json | jq -en "input | .disks[0].paths[0].failures > 0"' >/dev/null
    e2fsck -fn disk.img
    debugfs -R 'rdump /tree out' disk.img
    diff -r tree out/tree
}
run_case a_tree_copied_during_a_cut_is_intact

mkfs_formats_only_a_blank_disk() {
    prepare_mount
    local lab=(twinpath lab --lun disk.img --size 320M --mount mnt)
    "${lab[@]}" --mkfs ext4 --run 'echo kept >mnt/file'
    "${lab[@]}" --mkfs ext4 --run 'grep kept mnt/file'
    refuses 1 "--overwrite" "${lab[@]}" --mkfs xfs --run true
    "${lab[@]}" --mkfs ext4 --overwrite --run '[ ! -e mnt/file ]'
}
run_case mkfs_formats_only_a_blank_disk

a_block_device_has_the_luns_geometry_and_data() {
    prepare_mount
    head -c 16M /dev/urandom >disk.img
    twinpath lab --lun disk.img --block-size 4096 --block --run '
        [ "$(blockdev --getss "$TWINPATH_DEVICE")" = 4096 ] && cmp "$TWINPATH_DEVICE" disk.img'
}
run_case a_block_device_has_the_luns_geometry_and_data

a_file_system_outlasts_a_short_outage_but_not_a_long_one() {
    prepare_mount
    start_target --lun disk.img --size 64M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4 --no-path-timeout 2s
    twinpath fault all down for 500ms
    dd if=/dev/urandom of=mnt/first bs=1M count=4 conv=fsync
    twinpath detach
    wait "$attach_pid"
    e2fsck -fn disk.img

    start_attach "${both_paths[@]}" --mount mnt --no-path-timeout 1s
    twinpath fault all down
    refuses 1 "Input/output error" dd if=mnt/first of=/dev/null bs=1M iflag=direct status=none
}
run_case a_file_system_outlasts_a_short_outage_but_not_a_long_one

detach_refuses_a_busy_mount() {
    prepare_mount
    start_target --lun mem:64M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    exec 9>mnt/open
    refuses 1 "is busy" twinpath detach
    echo still works >&9
    exec 9>&-
    twinpath detach
    if mountpoint mnt; then fail "it is still mounted"; fi
}
run_case detach_refuses_a_busy_mount

device_has_size() { [ "$(blockdev --getsize64 "$1")" = "$2" ]; }

a_block_device_follows_a_lun_that_grows() {
    prepare_mount
    start_target --lun disk.img --size 16M
    start_attach "${both_paths[@]}" --block --block-driver fuse
    local device
    device=$(grep -oP 'device=\K\S+' attach.out)
    on_target lun resize 0 32M
    twinpath rescan
    wait_until 15 device_has_size "$device" $((32 << 20))
    head -c 1M /dev/urandom >data
    dd if=data of="$device" bs=1M seek=31 oflag=direct
    cmp data disk.img 0 31M
}
run_case a_block_device_follows_a_lun_that_grows

a_failed_attach_leaves_no_runtime_directory() {
    prepare_mount
    # A /run of its own, since other instances may be running.
    unshare --mount sh -ec '
        mount -t tmpfs tmpfs /run
        if twinpath attach "$@" 2>errors; then exit 1; fi
        grep "^twinpath: path " errors
        [ -z "$(ls -A /run/twinpath)" ]' sh "${both_paths[@]}" --mount mnt --state-dir state \
        --connect-timeout 100ms
}
run_case a_failed_attach_leaves_no_runtime_directory

mkfs_finds_data_past_the_start_and_logs_what_it_formats() {
    prepare_mount
    local lab=(twinpath lab --lun disk.img --mount mnt --mkfs ext4 --run true)
    truncate -s 32M disk.img
    mkfs.ext4 -q -E offset=$((9 << 20)) disk.img 16M
    cp disk.img before
    refuses 1 "at byte $(((9 << 20) + 1025))" "${lab[@]}"
    cmp disk.img before
    "${lab[@]}" --overwrite 2>log
    grep -E 'formatting LUN 0 \(\w+\), of 32 MiB' log
}
run_case mkfs_finds_data_past_the_start_and_logs_what_it_formats

nbd_cannot_write_beneath_the_mount() {
    prepare_mount
    start_target --lun mem:16M --lun mem:16M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    nbdinfo --is read-only "$nbd"
    await_status '.disks | length == 2'
    [ "$(nbdinfo --list --json "$nbd" | jq -c '[.exports[].is_read_only]')" = '[true,false]' ]
}
run_case nbd_cannot_write_beneath_the_mount

a_read_only_attach_replays_no_journal() {
    prepare_mount
    mkfs.ext4 -q disk.img 16M
    debugfs -w -R 'feature needs_recovery' disk.img
    cp disk.img before
    refuses 1 "journal must be replayed" twinpath lab --lun disk.img --read-only --mount mnt --run true
    cmp disk.img before
}
run_case a_read_only_attach_replays_no_journal

a_mount_may_not_hide_twinpaths_own_files() {
    prepare_mount
    local option
    for option in --state-dir --control --nbd; do
        refuses 2 "would hide" twinpath attach "${both_paths[@]}" --mount mnt "$option" "mnt/$option"
    done
}
run_case a_mount_may_not_hide_twinpaths_own_files
