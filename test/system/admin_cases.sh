# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Changing a running attach or target.

an_hca_is_removed_and_added_under_load() {
    start_both
    start_load 3 --bsrange=4k-128k
    twinpath path remove hca0
    expect_status '[.hcas[].name, .controllers[].hca, .disks[0].paths[].hca] == ["hca1", "hca1", "hca1"]'
    # The address is free again only once nothing refers to the device.
    twinpath path add "$net.11,$net.21"
    await_status '.disks[0].paths | length == 2 and .[0].writes > 0'
    twinpath path remove "$net.12,$net.22"
    wait "$load_pid"
    expect_status '.hcas | length == 1 and
        (.[0] | .dma_mappings == 0 and .dma_faults == 0 and .objects.queue_pairs == 1 and .objects.memory_regions == 2)'
    wait_until 5 target_status_is '.channels | length == 1'
}
run_case an_hca_is_removed_and_added_under_load

paths_and_policies_change_under_load() {
    start_both
    start_load 2
    local policy
    for policy in round-robin least-queue least-bytes weighted failover service-time; do
        twinpath policy "$policy"
        expect_status ".disks[0].policy == \"$policy\""
    done
    twinpath path fail hca0
    expect_status '.disks[0].paths[0].state == "disabled"'
    twinpath path reinstate hca0
    twinpath path set hca0 priority=1
    await_status '[.disks[0].paths[].state] == ["active", "standby"]'
    wait "$load_pid"
    refuses 1 "no path 'hca7'" twinpath path fail hca7
    refuses 1 "no HCA named" twinpath fault hca7 cut
    refuses 2 "loss" twinpath fault hca0 melt
    refuses 1 "already" twinpath path add "$net.11,$net.21"
}
run_case paths_and_policies_change_under_load

luns_come_grow_and_go_under_load() {
    start_both
    start_load 2
    on_target lun add 5 mem:8M,block-size=4096
    await_status '.disks[1].state == "healthy"'
    local added
    added="nbd+unix:///$(twinpath status --json | jq -r '.disks[1].wwid')?socket=$work/nbd"
    qemu-io -f raw "$added" -c 'write -P 7 100 5000' -c 'read -P 7 100 5000' -c 'read -P 0 0 100'
    on_target lun resize 0 128M
    await_status '.disks[0].size == 134217728'
    on_target lun remove 5
    twinpath rescan
    await_status '.disks[1].paths[0].reason | contains("no longer has LUN 5")'
    wait "$load_pid"
    expect_status 'all(.disks[0].paths[]; .logins == 1)'
}
run_case luns_come_grow_and_go_under_load

trim_and_zeroes_reach_the_file() {
    prepare
    start_target --lun disk.img --size 3T
    start_attach "${both_paths[@]}"
    local far=$((5 << 39))
    disk_io -c "write -f -P 0x41 $far 8M" -c "write -z $((far + 1)) 1M" -c "discard $((far + (4 << 20))) 4M" -c flush
    qemu-io -r -U -f raw disk.img -c "read -P 0x41 $far 1" -c "read -P 0 $((far + 1)) 1M" \
        -c "read -P 0x41 $((far + 1 + (1 << 20))) 1M" -c "read -P 0 $((far + (4 << 20))) 4M"
}
run_case trim_and_zeroes_reach_the_file

a_read_only_attach_takes_no_write() {
    start_both --read-only
    nbdinfo --is read-only "$nbd"
    if disk_io -c 'write -P 7 0 4k'; then fail "a client could write"; fi
    qemu-io -r -f raw "$nbd" -c 'read -P 0 0 4k'
}
run_case a_read_only_attach_takes_no_write

# $1 is how: signal or detach.
stopping_with_queued_io_takes_force() {
    start_both --no-path-timeout forever
    twinpath fault all down
    disk_io -c 'write 0 4k' &
    local writer=$!
    await_status '.disks[0].requests_in_flight > 0'
    refuses 1 "waiting for a path" twinpath detach
    if [ "$1" = signal ]; then
        kill -TERM "$attach_pid"
    else
        refuses 1 "not confirmed" twinpath detach --force
    fi
    wait_until 10 has_ended "$attach_pid"
    if wait "$writer"; then fail "the write succeeded with no path"; fi
    [ ! -e nbd ]
    [ ! -e attach.control ]
}
run_case stopping_with_queued_io_takes_force signal
run_case stopping_with_queued_io_takes_force detach

a_signal_stops_both_cleanly() {
    start_both
    disk_io -c 'write 0 4k'
    kill -TERM "$attach_pid"
    wait "$attach_pid"
    wait_until 5 target_status_is '.channels == []'
    kill -TERM "$target_pid"
    wait "$target_pid"
    [ ! -e target.control ]
}
run_case a_signal_stops_both_cleanly

a_reservation_keeps_another_host_out_until_it_preempts() {
    start_both
    serve other twinpath attach --path "$net.13,$net.21" --nbd other.nbd --control other.control --state-dir state
    local other_nbd="nbd+unix:///?socket=$work/other.nbd"
    twinpath path fail hca1
    twinpath reserve register a1
    twinpath reserve acquire
    twinpath path reinstate hca1
    verified_fio --runtime=500ms
    twinpath reserve status --json | json_is '.keys == ["0xa1", "0xa1"] and .reservation.holder == "0xa1"'
    if qemu-io -f raw "$other_nbd" -c 'write 0 4k'; then fail "an unregistered host wrote"; fi

    twinpath reserve register b2 --control other.control
    twinpath reserve preempt-abort a1 --control other.control
    qemu-io -f raw "$other_nbd" -c 'write 0 4k'
    if disk_io -c 'write 0 4k'; then fail "a preempted host wrote"; fi
    await_status '.disks[0].note | contains("preempted")'
    twinpath reserve status | grep 'held by 0xb2'
    refuses 2 "not a key" twinpath reserve register zebra
}
run_case a_reservation_keeps_another_host_out_until_it_preempts
