# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and lab's shell expands quotes
# Real clients, while paths and processes fail.

fio_survives_a_cut_without_privilege() {
    prepare
    without_privilege twinpath lab --lun mem:256M --run '
        (sleep 2; twinpath fault hca0 cut) &
        fio --name=v --ioengine=nbd --uri="$TWINPATH_NBD" --rw=randwrite --iodepth=32 \
            --time_based --runtime=5 --verify=crc32c --verify_backlog=1024 --serialize_overlap=1 &&
        twinpath status --json >status.json'
    json_is '.disks[0] | .state == "degraded" and .fence == "relogin" and all(.paths[]; .writes > 0) and
        [.paths[] | [.hca, .state, .failures, .logins]] ==
            [["hca0", "failed", 1, 1], ["hca1", "active", 0, 1]]' status.json
    json_is 'all(.hcas[]; .dma_mappings == 0 and .dma_faults == 0)' status.json
}
run_case fio_survives_a_cut_without_privilege

a_path_fails_and_comes_back() {
    start_both
    start_load 2 --bsrange=512-256k
    twinpath fault hca1 "$@"
    await_status '.disks[0].paths[1].state == "failed"'
    twinpath fault hca1 clear
    await_status '.disks[0].state == "healthy"'
    wait "$load_pid"
    expect_status '[.disks[0].paths[].failures] == [0, 1]'
}
run_case a_path_fails_and_comes_back down
run_case a_path_fails_and_comes_back cut in
run_case a_path_fails_and_comes_back cut out

loss_on_both_paths_gives_no_error() {
    start_both
    twinpath fault all loss 1%
    verified_fio --runtime=3 --bsrange=4k-64k
    expect_status 'all(.hcas[]; .counters.retransmitted_packets > 0)'
}
run_case loss_on_both_paths_gives_no_error

corrupted_packets_are_counted_and_sent_again() {
    start_both
    twinpath fault all corrupt 1% out
    verified_fio --runtime=1
    target_status_is '[.hcas[].counters.icrc_errors] | add > 0'
}
run_case corrupted_packets_are_counted_and_sent_again

# $1 is target_pid or attach_pid.
a_frozen_process_fails_no_path() {
    start_both
    start_load 3
    kill -STOP "${!1}"
    sleep 2
    [ "$1" = attach_pid ] || expect_status '.disks[0].state == "queueing"'
    kill -CONT "${!1}"
    wait "$load_pid"
    expect_status '[.disks[0].paths[].failures] == [0, 0]'
}
run_case a_frozen_process_fails_no_path target_pid
run_case a_frozen_process_fails_no_path attach_pid

# The first attach's file is the store of LUN 1, and hangs while that attach is stopped.
a_hung_store_holds_up_no_other_lun() {
    need_mounting
    prepare
    local store_pid reader
    touch store
    serve store twinpath lab --lun mem:256M --file store --control "$work/store.control"
    store_pid=$served
    start_target --lun mem:8M --lun store
    start_attach "${both_paths[@]}"
    kill -STOP "$store_pid"
    defer kill -CONT "$store_pid"
    fio --name=hung --thread --ioengine=nbd --uri="nbd+unix:///1?socket=$work/nbd" --rw=randread \
        --iodepth=64 --number_ios=64 &
    reader=$!
    wait_until 10 target_status_is '[.channels[].in_flight] | add >= 32'
    twinpath fault hca0 cut
    timeout 20 qemu-io -f raw "$nbd" -c 'write -P 1 0 4M' -c 'read -P 1 0 4M'
    kill -CONT "$store_pid"
    wait "$reader"
}
run_case a_hung_store_holds_up_no_other_lun

a_restarted_target_resumes_queued_io() {
    prepare
    start_target --lun disk.img --size 32M
    start_attach "${both_paths[@]}" --stall-timeout 50s
    start_load 2
    kill -KILL "$target_pid"
    await_status '.disks[0].state == "queueing"'
    start_target --lun disk.img
    await_status 'all(.disks[0].paths[]; .logins == 2)'
    wait "$load_pid"
    await_status '.disks | length == 1 and .[0].state == "healthy"'
}
run_case a_restarted_target_resumes_queued_io

io_fails_after_the_no_path_timeout() {
    start_both --no-path-timeout 500ms
    twinpath fault all down
    if disk_io -c 'read 0 4k'; then fail "a read succeeded with no path"; fi
    expect_status '.disks[0].state == "failed"'
    twinpath fault all clear
    await_status '.disks[0].state == "healthy"'
    disk_io -c 'read 0 4k'
}
run_case io_fails_after_the_no_path_timeout

# Write A is held inside the target while its path is cut, then B overwrites its retry.
a_held_write_lands_only_without_a_fence() {
    local fence=$1 expected=$2
    start_both --policy failover --fence "$fence" --packet-lifetime 50ms
    on_target fault target hold-write
    disk_io -c 'write -P 0xaa 0 4k' &
    wait_until 10 target_status_is '.held_writes == 1'
    twinpath fault hca0 cut
    wait $!
    disk_io -c 'write -P 0xbb 0 4k'
    on_target fault target release
    disk_io -c "read -P $expected 0 4k"
}
run_case a_held_write_lands_only_without_a_fence relogin 0xbb
run_case a_held_write_lands_only_without_a_fence reset 0xbb
run_case a_held_write_lands_only_without_a_fence none 0xaa

a_drain_that_a_kill_interrupts_waits_for_the_held_write() {
    start_both --policy failover --fence drain
    on_target fault target hold-write
    disk_io -c 'write -P 0xaa 0 4k' &
    wait_until 10 target_status_is '.held_writes == 1'
    kill -KILL "$attach_pid"
    wait_until 5 has_ended "$attach_pid"
    start_attach --path "$net.12,$net.22" --fence drain
    wait_until 10 target_status_is '[.channels[] | select(.state == "draining")] | length > 0'
    expect_status '.disks[0].note | contains("in doubt")'
    on_target fault target release
    disk_io -c 'write -P 0xbb 0 4k' -c 'read -P 0xbb 0 4k'
}
run_case a_drain_that_a_kill_interrupts_waits_for_the_held_write

a_killed_initiators_write_is_fenced_by_the_next() {
    start_both --policy failover
    on_target fault target hold-write
    disk_io -c 'write -P 0xaa 0 4k' &
    wait_until 10 target_status_is '.held_writes == 1'
    kill -KILL "$attach_pid"
    wait_until 5 has_ended "$attach_pid"
    start_attach --path "$net.12,$net.22"
    disk_io -c 'write -P 0xbb 0 4k'
    on_target fault target release
    disk_io -c 'read -P 0xbb 0 4k'
    twinpath detach
    wait "$attach_pid"
    [ -z "$(ls state)" ] || fail "state files are left: $(ls state)"
}
run_case a_killed_initiators_write_is_fenced_by_the_next

a_state_file_of_format_1_is_read() {
    prepare
    start_target --lun mem:8M --guid 0123456789abcdef
    local wwid initiator=000000000000000a000000000000000b target=0123456789abcdef0123456789abcdef
    wwid=$(on_target status --json | jq '.luns[0].wwid')
    mkdir -m 700 state
    echo '{"version": 1, "initiator' >"state/$initiator-$target.nexus"
    refuses 1 "cannot read the state file" twinpath attach "${both_paths[@]}" --nbd nbd --state-dir state
    echo '{"version": 2}' >"state/$initiator-$target.nexus"
    refuses 1 "from a later Twinpath" twinpath attach "${both_paths[@]}" --nbd nbd --state-dir state
    echo '{"version": 1, "initiator_port_id": "'$initiator'", "target_port_id": "'$target'",
           "epoch": 1e3, "relogin": true, "wwids": []}' >"state/$initiator-$target.nexus"
    refuses 1 "cannot read the state file" twinpath attach "${both_paths[@]}" --nbd nbd --state-dir state
    echo '{"version": 1, "initiator_port_id": "'$initiator'", "target_port_id": "'$target'",
           "epoch": 1000, "relogin": true, "wwids": ['"$wwid"']}' >"state/$initiator-$target.nexus"
    start_attach "${both_paths[@]}"
    disk_io -c 'write 0 4k'
    target_status_is '.counters.fences == 1'
}
run_case a_state_file_of_format_1_is_read

a_silent_path_does_not_delay_the_disk_and_joins_later() {
    prepare
    start_target --lun mem:8M
    on_target fault hca0 cut
    start_attach "${both_paths[@]}"
    expect_status '.disks[0] | .state == "degraded" and [.paths[].state] == ["connecting", "active"]'
    disk_io -c 'write -P 1 0 4k' -c 'read -P 1 0 4k'
    on_target fault hca0 clear
    await_status '.disks[0].state == "healthy"'
}
run_case a_silent_path_does_not_delay_the_disk_and_joins_later
