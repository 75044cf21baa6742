# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Several threads in the initiator and the target.

each_thread_has_a_channel_on_each_path_and_they_fail_over() {
    prepare
    start_target --lun mem:64M --threads 2
    start_attach "${both_paths[@]}" --threads 3 --policy round-robin
    await_status '[.disks[0].paths[] | select(.state == "active")] | length == 6'
    expect_status '.disks[0].paths | [(map(.id), map(.initiator_port_id)) | unique | length] == [6, 6]'
    (($(cat /proc/"$attach_pid"/task/*/comm | grep -c twinpath-io) == 2))

    start_load 2 --bsrange=512-256k
    await_status 'all(.disks[0].paths[]; .writes > 0)'
    twinpath fault hca0 cut
    await_status 'all(.disks[0].paths[]; (.state == "failed") == (.hca == "hca0"))'
    twinpath fault hca0 clear
    await_status '.disks[0].state == "healthy"'
    wait "$load_pid"

    twinpath path remove hca1
    expect_status '[.disks[0].paths[].hca] == ["hca0", "hca0", "hca0"]'
    disk_io -c 'write -P 7 0 1M' -c 'read -P 7 0 1M'
    expect_status 'all(.hcas[]; .dma_mappings == 0 and .dma_faults == 0)'
}
run_case each_thread_has_a_channel_on_each_path_and_they_fail_over
