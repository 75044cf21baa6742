# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Who may write to a disk: mounts, reservations, and hosts that were thrown out.

prepare_two_hosts() {
    need_mounting
    prepare
    mkdir mnt mnt2
    start_target --lun disk.img --size 32M
    first_host=(--path "$net.11,$net.21")
    second_host=(twinpath attach --path "$net.12,$net.22" --control "$work/second.control"
        --state-dir "$work/state2")
}

a_second_host_cannot_mount_for_writing_until_the_first_has_left() {
    prepare_two_hosts
    start_attach "${first_host[@]}" --mount mnt --mkfs ext4
    echo kept >mnt/file
    sync -f mnt
    refuses 1 "the host at $net.11 has it" "${second_host[@]}" --mount mnt2 --run true
    refuses 1 "the host at $net.11 has it" "${second_host[@]}" --block --shared --run true
    refuses 1 "the host at $net.11 has it" "${second_host[@]}" --mount mnt2 --mkfs ext4 --overwrite --run true
    "${second_host[@]}" --block --read-only --run true
    twinpath detach
    wait "$attach_pid"
    "${second_host[@]}" --mount mnt2 --run 'grep kept mnt2/file'
}
run_case a_second_host_cannot_mount_for_writing_until_the_first_has_left

hosts_that_all_give_shared_all_write() {
    prepare_two_hosts
    start_attach "${first_host[@]}" --block --shared
    refuses 1 "with --shared" "${second_host[@]}" --block --run true
    # shellcheck disable=SC2016  # its shell expands it
    "${second_host[@]}" --block --shared --run 'qemu-io -f raw -c "write -P 2 0 4k" "$TWINPATH_DEVICE"'
    disk_io -c 'read -P 2 0 4k' -c 'write 4k 4k'
}
run_case hosts_that_all_give_shared_all_write

after_a_kill_only_another_host_needs_take_over() {
    prepare_two_hosts
    start_attach "${first_host[@]}" --mount mnt --mkfs ext4
    kill -KILL "$attach_pid"
    exits_with 137 wait "$attach_pid"
    end_process "$target_pid"
    start_target --lun disk.img
    refuses 1 "--take-over" "${second_host[@]}" --mount mnt2 --run true
    start_attach "${first_host[@]}" --mount mnt
    echo kept >mnt/file
    sync -f mnt

    kill -STOP "$attach_pid"
    "${second_host[@]}" --mount mnt2 --take-over --run 'grep kept mnt2/file'
    cp disk.img before.img
    kill -CONT "$attach_pid"
    exits_with 1 dd if=/dev/urandom of=mnt/late bs=64k count=16 conv=fsync
    expect_status '.disks[0].note | contains("does not write")'
    end_process "$attach_pid"
    cmp disk.img before.img
}
run_case after_a_kill_only_another_host_needs_take_over

a_mount_leaves_the_users_own_reservation_as_it_is() {
    prepare_two_hosts
    local theirs='.keys == ["0xa1"] and .reservation == {type: "write-exclusive-all-registrants", holder: null}'
    start_attach "${first_host[@]}" --mount mnt --mkfs ext4
    twinpath reserve register 0xa1
    twinpath reserve acquire write-exclusive-all-registrants
    refuses 1 "0xa1" "${second_host[@]}" --mount mnt2 --take-over --run true
    twinpath detach
    wait "$attach_pid"
    start_attach "${first_host[@]}" --mount mnt
    twinpath reserve status --json | json_is "$theirs"
    twinpath reserve release write-exclusive-all-registrants
    refuses 1 "0xa1" "${second_host[@]}" --mount mnt2 --run true
    twinpath reserve clear
    refuses 1 "the host at $net.11 has it" "${second_host[@]}" --mount mnt2 --run true
}
run_case a_mount_leaves_the_users_own_reservation_as_it_is

a_host_that_was_thrown_out_cannot_register_its_way_back() {
    prepare_two_hosts
    start_attach "${first_host[@]}" --block
    serve second "${second_host[@]}" --block --take-over
    exits_with 1 disk_io -c 'write 0 4k'
    refuses 1 "the host at $net.12 has the disk now" twinpath reserve register 0xa1
    exits_with 1 disk_io -c 'write 0 4k'
}
run_case a_host_that_was_thrown_out_cannot_register_its_way_back

shared_and_take_over_are_refused_where_they_mean_nothing() {
    prepare
    refuses 2 "--shared goes with --block, --mount DIR or --file" twinpath attach "${both_paths[@]}" --nbd nbd --shared
    printf 'block\ntake-over\n' >attach.conf
    refuses 2 "take-over" twinpath attach "${both_paths[@]}" --config attach.conf
}
run_case shared_and_take_over_are_refused_where_they_mean_nothing
