# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# What the two ends of a path agree on.

each_path_has_several_channels_and_they_fail_over() {
    prepare
    start_target --lun mem:64M --threads 2
    start_attach "${both_paths[@]}" --threads 3 --policy round-robin
    await_status '[.disks[0].paths[] | select(.state == "active")] | length == 6'
    expect_status '.disks[0].paths | [(map(.id), map(.initiator_port_id)) | unique | length] == [6, 6]'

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
run_case each_path_has_several_channels_and_they_fail_over

# bundles_are_sent true|false TARGET_OPTION ATTACH_OPTION
bundles_are_sent() {
    prepare
    start_target --lun mem:16M "$2"
    start_attach "${both_paths[@]}" "$3"
    start_load 1
    wait "$load_pid"
    local any_was='[.hcas[].counters.link_bundles_sent] | add > 0'
    expect_status "($any_was) == $1"
    [ "$1" = true ] || target_status_is "($any_was) == false"
}
run_case bundles_are_sent true --dscp=0 --dscp=0
run_case bundles_are_sent false --plain-roce --dscp=0
run_case bundles_are_sent false --dscp=0 --plain-roce
