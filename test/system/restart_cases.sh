# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Mounts and clients that outlast the process that serves them.

kill_attach() {
    kill -KILL "$attach_pid"
    wait "$attach_pid" || true
}

hand_over() {
    kill -USR2 "$attach_pid"
    wait "$attach_pid"
}

writes_so_far() { twinpath status --json | jq '[.disks[].paths[].writes] | add'; }
await_writes() { await_status "[.disks[].paths[].writes] | add > $(writes_so_far) + 20"; }

# load_on FILE: verified I/O with flushes, until `end_load`.
load_on() {
    fio --name=verify --filename="$1" --size=16M --ioengine=libaio --direct=1 --rw=randwrite \
        --bsrange=4k-256k --iodepth=32 --fsync=32 --loops=1000000 --verify=crc32c --verify_fatal=1 \
        --verify_backlog=64 --verify_state_save=0 --serialize_overlap=1 --output-format=json \
        --output="$work/load.json" &
    load_pid=$!
    defer end_process "$load_pid"
    await_writes
}

end_load() {
    kill -INT "$load_pid" || fail "the load has ended by itself: $(cat "$work/load.json")"
    wait "$load_pid" || true
    sed -n '/^{/,$p' "$work/load.json" | json_is '.jobs[0] | .error == 0 and .read.total_ios > 0'
}

a_mount_outlasts_restarts_and_the_kill_of_any_process() {
    prepare_mount
    [ "$1" = ext4 ] || grep -qw xfs /proc/filesystems || skip "this kernel has no XFS"
    local lun=(--lun disk.img --size 320M) mount=("${both_paths[@]}" --mount mnt --mkfs "$1" --overwrite)
    start_target "${lun[@]}"
    start_attach "${mount[@]}"
    echo unflushed >mnt/file
    load_on mnt/load
    twinpath restart
    await_writes
    kill_attach
    start_attach "${mount[@]}"
    await_writes
    kill_the_keeper
    await_writes
    kill_attach
    start_attach "${mount[@]}"
    twinpath fault hca0 cut
    await_writes
    hand_over
    start_attach "${mount[@]}"
    await_writes
    on_target restart
    await_writes
    end_load
    grep unflushed mnt/file
    [ "$(grep -c " $work/mnt " /proc/mounts)" = 1 ]
    local keeper
    keeper=$(keeper_of_attach)
    twinpath detach
    wait "$attach_pid"
    has_ended "$keeper"
    if [ "$1" = ext4 ]; then e2fsck -fn disk.img; else xfs_repair -n -f disk.img; fi
}
run_case a_mount_outlasts_restarts_and_the_kill_of_any_process ext4
run_case a_mount_outlasts_restarts_and_the_kill_of_any_process xfs

nbd_clients_stay_through_a_restart_and_a_hand_over() {
    start_both
    start_load 600 --size=16M --bsrange=4k-1m --output-format=json --output=load.json --verify_fatal=1
    load_pid=$(pgrep -P "$load_pid" -x fio)
    mkfifo commands
    disk_io <commands >idle.out &
    local idle_client=$!
    exec 9>commands
    echo 'write -P 7 32M 4k' >&9
    wait_until 10 grep -q wrote idle.out
    twinpath restart
    await_writes
    hand_over
    start_attach "${both_paths[@]}" 9>&-
    await_writes
    echo 'read -P 7 32M 4k' >&9
    exec 9>&-
    wait "$idle_client"
    grep 'read 4096/4096' idle.out
    kill -INT "$load_pid"
    wait_until 15 has_ended "$load_pid"
    sed -n '/^{/,$p' load.json | json_is '.jobs[0] | .error == 0 and .read.total_ios > 0'
}
run_case nbd_clients_stay_through_a_restart_and_a_hand_over

a_restart_runs_the_installed_program_or_changes_nothing() {
    prepare
    mkdir bin
    cp "$(command -v twinpath)" bin/
    start_target --lun mem:8M
    PATH=$work/bin:$PATH start_attach "${both_paths[@]}"
    twinpath policy round-robin
    twinpath path fail hca1
    mv bin/twinpath bin/new
    install /bin/false bin/twinpath
    refuses 1 "not restarted" twinpath restart
    cp --remove-destination bin/new bin/twinpath
    twinpath restart
    [ "/proc/$attach_pid/exe" -ef bin/twinpath ]
    expect_status '.disks[0] | .policy == "round-robin" and .paths[1].state == "disabled"'
    disk_io -c 'write 0 4k'
}
run_case a_restart_runs_the_installed_program_or_changes_nothing

no_flush_vouches_for_what_was_lost_while_attach_was_away() {
    prepare_mount
    start_target --lun disk.img --size 16M
    start_attach "${both_paths[@]}" --block
    local device
    device=$(grep -oP 'device=\K\S+' attach.out)
    dd if=/dev/urandom of="$device" bs=4k count=1 oflag=direct
    kill_attach
    reboot_the_target
    start_attach "${both_paths[@]}" --block
    refuses 1 "Input/output error" sync "$device"
    twinpath restart
    refuses 1 "Input/output error" sync "$device"
    refuses 1 "lost its cache" twinpath export remove --disk 0
    sync "$(twinpath export add --disk 0 --block)"
}
run_case no_flush_vouches_for_what_was_lost_while_attach_was_away

is_unmounted() { ! grep -q " $work/$1 " /proc/mounts; }

without_a_successor_io_fails_and_all_goes() {
    prepare_mount
    start_target --lun mem:32M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4 --no-path-timeout "$1"
    local keeper link
    keeper=$(keeper_of_attach)
    link=/dev/disk/by-id/twinpath-$(twinpath status --json | jq -r '.disks[0].wwid')
    echo flushed >mnt/file
    sync -f mnt
    exec 9>mnt/open
    kill_attach
    [ "$1" != forever ] || kill -TERM "$keeper"
    echo late >&9
    exits_with 1 timeout 20 sync /dev/fd/9
    exec 9>&-
    wait_until 10 is_unmounted mnt
    wait_until 10 test ! -L "$link"
    start_attach "${both_paths[@]}" --mount mnt
    grep flushed mnt/file
}
run_case without_a_successor_io_fails_and_all_goes 500ms
run_case without_a_successor_io_fails_and_all_goes forever

the_same_command_mounts_again_whatever_is_left() {
    prepare_mount
    start_target --lun mem:32M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    echo flushed >mnt/file
    sync -f mnt
    kill -KILL "$attach_pid" "$(keeper_of_attach)"
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    grep flushed mnt/file
    umount mnt
    kill_attach
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    grep flushed mnt/file
    [ "$(grep -c " $work/mnt " /proc/mounts)" = 1 ]
}
run_case the_same_command_mounts_again_whatever_is_left

a_successor_waits_for_the_target_and_fences_first() {
    prepare_mount
    start_target --lun disk.img --size 16M
    local file=("${both_paths[@]}" --file lun --connect-timeout 200ms) writer
    start_attach "${file[@]}"
    on_target fault target hold-write
    printf old | dd of=lun conv=notrunc &
    writer=$!
    wait_until 10 target_status_is '.held_writes == 1'
    kill_attach
    kill -STOP "$target_pid"
    (sleep 0.5 && kill -CONT "$target_pid") &
    start_attach "${file[@]}"
    wait "$writer"
    printf new | dd of=lun conv=notrunc,fsync
    on_target fault target release
    twinpath detach
    [ "$(head -c 3 disk.img)" = new ]
}
run_case a_successor_waits_for_the_target_and_fences_first

start_with_dirty_data() {
    prepare_mount
    start_target --lun disk.img --lun other.img --size 16M
    printf '%s\n' '[disk 0]' 'mount = mnt' 'mkfs = ext4' >attach.conf
    start_attach "${both_paths[@]}" --config attach.conf
    echo unflushed >mnt/file
}

a_changed_configuration_leaves_a_mount_as_it_is() {
    start_with_dirty_data
    echo 'read-only = yes' | sed -i -e '/mkfs/{r /dev/stdin' -e 'd}' attach.conf
    twinpath restart
    echo more | dd of=mnt/more conv=fsync
    printf '%s\n' '[disk 1]' 'mount = mnt' 'mkfs = ext4' >attach.conf
    refuses 1 "restarted, but" twinpath restart
    printf '%s\n' 'capture = absent/file' '[disk 0]' 'mount = mnt' >attach.conf
    refuses 1 "the earlier configuration goes on" twinpath restart
    twinpath detach
    debugfs -R 'cat file' disk.img | grep unflushed
    cmp -n 16M other.img /dev/zero
}
run_case a_changed_configuration_leaves_a_mount_as_it_is

a_stop_during_a_take_over_writes_everything_out() {
    start_with_dirty_data
    kill_attach
    kill -STOP "$target_pid"
    twinpath attach "${both_paths[@]}" --config attach.conf --control "$TWINPATH_CONTROL" --state-dir "$work/state" &
    attach_pid=$!
    defer end_process "$attach_pid"
    wait_until 10 exports_are '[[0, "waiting"]]'
    kill -TERM "$attach_pid"
    sleep 0.1
    kill -CONT "$target_pid"
    wait "$attach_pid"
    debugfs -R 'cat file' disk.img | grep unflushed
}
run_case a_stop_during_a_take_over_writes_everything_out

the_same_command_makes_room_for_the_disk_that_it_now_means() {
    prepare_mount
    start_target --lun mem:16M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    touch mnt/old
    kill_attach
    end_process "$target_pid"
    start_target --lun mem:16M
    start_attach "${both_paths[@]}" --mount mnt --mkfs ext4
    [ ! -e mnt/old ]
    echo new | dd of=mnt/new conv=fsync
}
run_case the_same_command_makes_room_for_the_disk_that_it_now_means
