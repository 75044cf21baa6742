# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # run and support.sh set the variables, and jq expands its own
# The files in released/ are as version 515eef1 wrote or documented them. Never edit them.

released=$here/released

# The file was left by an attach that was killed after a write, to a mem: LUN of a target with this
# GUID. Only its WWID is replaced, as each such LUN has a new one.
a_released_state_file_is_fenced_before_the_first_write() {
    prepare
    start_target --lun mem:8M --guid 0123456789abcdef
    install -d -m 700 state
    install -m 600 "$released"/*.nexus state
    sed -i "s/$(jq '.wwids[0]' state/*)/$(on_target status --json | jq '.luns[0].wwid')/" state/*
    start_attach "${both_paths[@]}"
    # The write is held at the target, so whatever has happened by then came before it.
    on_target fault target hold-write
    disk_io -c 'write -P 0xbb 0 4k' &
    wait_until 15 target_status_is '.held_writes == 1'
    twinpath events --json | jq -s 'map(.kind | select(startswith("fence")))' >fences.json
    json_is '. == ["fence_started", "fence_finished"]' fences.json
    target_status_is '.counters.fences == 1 and .luns[0].writes == 0'
    on_target fault target release
    wait $!
    twinpath detach
    wait "$attach_pid"
    [ ! -e "state/$(basename "$released"/*.nexus)" ] || fail "the file was not cleared"
}
run_case a_released_state_file_is_fenced_before_the_first_write

# $1 is a prefix of the files' names. Only the addresses are replaced, as other tests may use them.
released_configurations_serve_and_attach() {
    prepare
    local role
    for role in target attach; do
        twinpath "$role" --config "$released/$1$role.conf" --print-config >printed
        if grep -vxFf printed "$released/printed-$role.conf"; then fail "these settings were lost"; fi
        sed "s/127\.0\.0\.1/$net.1/g; s/127\.0\.1\.1/$net.2/g" "$released/$1$role.conf" >"$role.conf"
    done
    serve target twinpath target --config target.conf --control target.control
    serve attach twinpath attach --config attach.conf --control "$TWINPATH_CONTROL" --state-dir state
    await_status '[.disks[].state] == ["healthy", "healthy"]'
    expect_status '[.disks | sort_by(.size)[] | [.size / 1048576, .block_size, .policy, .read_only]] ==
        [[64, 4096, "failover", true], [1024, 512, "round-robin", false]]'
    qemu-io -f raw 'nbd+unix:///?socket=disks.sock' -c 'write -P 1 0 4k' -c 'read -P 1 0 4k'
}
run_case released_configurations_serve_and_attach ''
run_case released_configurations_serve_and_attach printed-

released_scenarios_play_and_the_report_keeps_its_fields() {
    prepare
    local scenario fields='[paths(type != "null") as $path |
        [($path | map(if type == "number" then 0 else . end)), (getpath($path) | type)]] | unique'
    for scenario in "$released"/*.scenario; do twinpath lab --scenario "$scenario" --print-config; done
    twinpath lab --lun mem:8M --scenario "$released/own.scenario" --report report.json \
        --run 'twinpath check --duration 1s'
    json_is '.version == 1 and .passed and (.expectations | length) == 5' report.json
    # Whether a write was in doubt, and so whether there is a time for its fence, is chance.
    jq '.faults[] |= (.fence_seconds |= (. // 0))' report.json | jq "$fields" >produced.json
    jq "$fields" "$released/report.json" | jq --slurpfile produced produced.json '. - $produced[0]' >missing.json
    json_is '. == []' missing.json || fail "fields are missing: $(jq -c . missing.json)"
    jq -e --slurpfile now report.json '(.faults[0] | keys) - ($now[0].faults[0] | keys) == []' "$released/report.json"
}
run_case released_scenarios_play_and_the_report_keeps_its_fields
