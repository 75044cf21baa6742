# shellcheck shell=bash
# Our initiator and Linux's target, while links, the target or the initiator fail.

# Beside the verified load, which at times only reads, this keeps writes in flight.
start_writer() {
    fio --name=writer --thread --ioengine=nbd --uri="$NBD" --rw=randwrite --iodepth=4 --offset=8M \
        --time_based --runtime=120 >/dev/null 2>&1 &
    # shellcheck disable=SC2034  # for kill_now
    process_ids["writer"]=$!
    defer kill_now writer
}

# survives_a_silent_cut LINK drain|reset
survives_a_silent_cut() {
    local cut="$LUN0.paths[$1]" other="$LUN0.paths[$((1 - $1))]" resets
    use_linux_target
    attach "${BOTH_PATHS[@]}" --policy round-robin --fence "${2/drain/auto}"
    await_paths
    await_status attach "$LUN0.fence == \"$2\""
    resets=$(lio_counter resets)
    start_writer
    start_nbd_load
    await_more attach "$cut.reads"
    defer mend_link "$1"
    cut_link "$1"
    await_status attach "$cut.state == \"failed\""
    await_more attach "$other.writes"
    finish_load
    [ "$2" = reset ] || (($(lio_counter resets) == resets))
    mend_link "$1"
    await_status attach "$cut.logins > 1"
}

survives_a_target_restart() {
    use_linux_target
    attach "${BOTH_PATHS[@]}"
    await_paths
    start_nbd_load
    await_more attach "([$LUN0.paths[].writes] | add)"
    linux_target down
    await_status attach "$LUN0.state == \"queueing\""
    use_linux_target
    finish_load
    await_status attach "[$LUN0.paths[].logins > 1] == [true, true]"
}

# The successor has only one of the paths, so it cannot end the other's session by logging in.
fences_the_writes_of_a_killed_initiator() {
    local resets
    use_linux_target
    attach "${BOTH_PATHS[@]}" --policy round-robin
    await_paths
    resets=$(lio_counter resets)
    start_writer
    await_more attach "$LUN0.paths[1].writes"
    kill_now attach
    kill_now writer
    attach --path "$PATH0"
    round_trip "$NBD" /dev/shm/lun0 64K
    grep 'the fence for disk .* took' "$WORK/attach.log"
    (($(lio_counter resets) == resets))
}

# Soft-RoCE must drop what we damage on the way out, and we what is damaged on the way in.
repairs_damaged_packets() {
    use_linux_target
    attach --path "$PATH0"
    twinpath fault hca0 corrupt 2% --control "$WORK/attach"
    round_trip "$NBD" /dev/shm/lun0 2M
    holds attach '.hcas[0].counters | .icrc_errors > 0 and .retransmitted_packets > 0'
}

# The first path has smaller packets and no immediate data.
fails_over_to_an_unlike_path() {
    use_linux_target --lun 16M --srq 0
    defer set_link_mtu 0 4500
    set_link_mtu 0 1500
    attach "${BOTH_PATHS[@]}" --policy round-robin
    await_paths
    holds attach "[$LUN0.paths[].mtu] == [1024, 4096]"
    defer mend_link 1
    cut_link 1
    round_trip "$NBD" /dev/shm/lun0 8M
    round_trip "$NBD" /dev/shm/lun0 4K
    await_status attach "[$LUN0.paths[].state] == [\"active\", \"failed\"]"
}

# /dev/mapper/slow lies on /dev/loop0, and can be suspended.
make_slow_device() {
    in_guest sh -ec 'truncate -s 16M /dev/shm/slow; modprobe -a loop dm_mod
                     losetup /dev/loop0 /dev/shm/slow
                     dmsetup create slow --table "0 32768 linear /dev/loop0 0"'
    defer in_guest sh -c 'dmsetup remove slow; losetup -d /dev/loop0; rm /dev/shm/slow'
}

lun_has_writes_in_flight() {
    local minor writes
    minor=$(in_guest dmsetup info -c --noheadings -o minor both)
    read -r _ writes < <(in_guest cat "/sys/block/dm-$minor/inflight")
    ((writes == $1))
}

# The first write is held in a suspended device. Later ones go around that, as they may in an array:
# the LUN is a multipath device, whose two ways lead to one medium.
a_held_write_lands_over_a_newer_one_only_unfenced() {
    local fence=$1 expected=$2 writer resets
    make_slow_device
    in_guest sh -ec 'modprobe -a dm_multipath dm_round_robin
        dmsetup create fast --table "0 32768 linear /dev/loop0 0"
        dmsetup create both --table "0 32768 multipath 2 queue_mode bio 0 2 1 \
            round-robin 0 1 1 /dev/mapper/slow 1 round-robin 0 1 1 /dev/mapper/fast 1"'
    defer in_guest dmsetup remove both fast
    defer linux_target down
    linux_target up --lun /dev/mapper/both
    attach "${BOTH_PATHS[@]}" --policy failover --fence "$fence"
    await_paths
    await_status attach "$LUN0.fence == \"${fence/auto/drain}\""
    defer in_guest dmsetup resume slow
    in_guest dmsetup suspend slow
    qemu-io -f raw -t writeback "$NBD" -c 'write -P 0xaa 1M 4k' -c 'write -P 0xbb 1M 4k' &
    writer=$!
    wait_until 30 lun_has_writes_in_flight 1
    in_guest dmsetup message both 0 switch_group 2
    defer mend_link 0
    cut_link 0
    await_status attach "$LUN0.paths[0].state == \"failed\""
    if [ "$fence" = none ]; then
        wait "$writer"
        in_guest dmsetup resume slow
    else
        sleep 3
        holds attach "$LUN0.paths[1].writes == 0"
        in_guest dmsetup resume slow
        wait "$writer"
    fi
    wait_until 30 lun_has_writes_in_flight 0
    qemu-io -f raw "$NBD" -c "read -P $expected 1M 4k"
    resets=$(lio_counter resets)
    if [ "$fence" = reset ]; then ((resets > 0)); else ((resets == 0)); fi
}

aborts_a_stuck_command() {
    make_slow_device
    defer linux_target down
    linux_target up --lun /dev/mapper/slow
    attach --path "$PATH0" --command-timeout 1s
    defer in_guest dmsetup resume slow
    in_guest dmsetup suspend slow
    start_nbd_load --iodepth=1 --size=64k
    wait_until 30 grep 'timed out; aborting it' "$WORK/attach.log"
    in_guest dmsetup resume slow
    finish_load
    (($(lio_counter aborts_complete) > 0))
    holds attach "$LUN0.paths[0].logins == 1"
}

always survives_a_silent_cut 0 drain
in_full survives_a_silent_cut 1 drain
in_full survives_a_silent_cut 1 reset
in_full a_held_write_lands_over_a_newer_one_only_unfenced auto 0xbb
in_full a_held_write_lands_over_a_newer_one_only_unfenced reset 0xbb
in_full a_held_write_lands_over_a_newer_one_only_unfenced none 0xaa
in_full survives_a_target_restart
in_full fences_the_writes_of_a_killed_initiator
in_full repairs_damaged_packets
in_full fails_over_to_an_unlike_path
in_full aborts_a_stuck_command
