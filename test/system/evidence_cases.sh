# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and lab's shell expands quotes
# A run that passes has shown something, and its reports are its own.

readonly ONE_WRITE='qemu-io -f raw "$TWINPATH_NBD" -c "write 0 4k"'
readonly ONE_READ='qemu-io -f raw "$TWINPATH_NBD" -c "read 0 4k"'

# plays STATUS STEPS COMMAND [OPTION...], with ";" between the steps.
plays() {
    tr ';' '\n' <<<"$2" >own.scenario
    exits_with "$1" twinpath lab --lun mem:64M --scenario own.scenario --report report.json --run "$3" "${@:4}"
}

failed_lines_are() { json_is "[.expectations[] | select(.status == \"failed\") | .line] == $1" report.json; }

a_run_without_io_fails() {
    prepare
    exits_with 1 twinpath lab --lun mem:8M --report report.json --run true
    json_is '(.passed | not) and .expectations[0].name == "the disk is used"' report.json
    twinpath lab --lun mem:8M --report report.json --run "$ONE_READ"
    plays 1 'expect no errors;hca0 down;expect hca0 failed within 10s' true
    failed_lines_are '[1, null]'
    plays 1 'wait for writes' "$ONE_READ"
    failed_lines_are '[1]'
    plays 0 'wait for writes' "$ONE_WRITE"
}
run_case a_run_without_io_fails

unmounting_is_not_a_workload() {
    need_mounting
    prepare
    mkdir mnt
    plays 1 'expect no errors;wait for writes;hca0 down' true --mount mnt --mkfs ext4
    failed_lines_are '[1, 2]' || failed_lines_are '[1, 2, null]'
}
run_case unmounting_is_not_a_workload

io_must_meet_a_fault() {
    prepare
    local expectations='expect no errors;expect stall under 20s;expect hca1 never fails'
    # The fault comes when the one request has completed.
    plays 1 "$expectations;wait for writes;after 1s hca0 delay 1ms for 10ms" "$ONE_WRITE"
    failed_lines_are '[1, 2, 3]'
    plays 0 "$expectations;hca0 delay 1ms;wait for writes;after 1s hca0 delay 2ms for 10ms" "$ONE_WRITE"
    json_is '[.faults[].met_io] == [true, false]' report.json
}
run_case io_must_meet_a_fault

a_fault_that_waits_for_a_write_must_strike() {
    prepare
    local armed='until twinpath status --control "$TWINPATH_TARGET_CONTROL" | grep -q -- -write; do sleep 0.02; done'
    plays 1 'target hold-write' "$armed; $ONE_READ"
    failed_lines_are '[1]'
    plays 1 'target lose-write' "$armed; $ONE_WRITE"
    failed_lines_are '[1]'
    plays 0 'target lose-write' "$armed; $ONE_WRITE -c 'write -P 1 0 4k'"
    plays 0 'target hold-write' "$armed; $ONE_WRITE &
        until twinpath status --json --control \"\$TWINPATH_TARGET_CONTROL\" | grep -q 'held_writes\": *1'; do sleep 0.02; done
        twinpath fault target release; wait"
}
run_case a_fault_that_waits_for_a_write_must_strike

# $1 is the steps, of which only the last must fail.
a_state_from_before_does_not_count() {
    prepare
    plays 1 "wait for writes;$1" "$ONE_WRITE"
    failed_lines_are "[$(wc -l <own.scenario)]"
}
run_case a_state_from_before_does_not_count 'expect disk healthy within 10s;hca0 cut;expect disk healthy'
run_case a_state_from_before_does_not_count 'hca0 cut out;expect hca1 up within 10s;expect hca0 up'
run_case a_state_from_before_does_not_count 'hca0 down;expect hca0 failed within 10s;hca0 clear;expect hca0 failed'

a_failed_check_fails_the_report() {
    prepare
    exits_with 1 twinpath lab --lun mem:1M --report report.json \
        --run 'twinpath fault target lose-write; twinpath check --duration 1s; true'
    json_is '[.expectations[] | select(.status == "failed") | .name] == ["the check passes"]' report.json
}
run_case a_failed_check_fails_the_report

a_check_that_verified_nothing_fails() {
    prepare
    exits_with 1 twinpath lab --lun mem:1M \
        --run 'twinpath fault target medium-error && twinpath check --allow-errors --duration 50ms --json' >check.json
    json_is '(.passed | not) and .writes == 0' check.json
}
run_case a_check_that_verified_nothing_fails

plant_passing_reports() {
    reports=(--report report.xml --report=report.json --report report.html)
    echo passed | tee report.{xml,json,html}
}

reports_say() {
    json_is '.version == 1 and .passed == false' report.json
    grep -q "<failure message=\"[^\"]*$1" report.xml || fail "not about $1: $(cat report.xml)"
    grep -q 'class="bad">failed' report.html
}

# start_fails PART_OF_CAUSE ARGUMENT...
start_fails() {
    plant_passing_reports
    if twinpath "${@:2}" "${reports[@]}" --run true; then fail "it started: $*"; fi
    reports_say "$1"
}

a_failed_start_writes_failed_reports() {
    prepare
    start_fails "$net.21" attach --path "$net.11,$net.21" --nbd nbd --state-dir state --connect-timeout 100ms
    start_fails 'exit status' lab --lun missing.img
    start_fails 'lun' lab --lun mem:lots
    start_fails 'missing' lab --lun mem:8M --mount missing/directory
    start_fails 'cable-pul' lab --scenario cable-pul
    start_fails 'polcy' lab --polcy failover
    start_fails 'names no format' lab --report report.pdf
}
run_case a_failed_start_writes_failed_reports

an_interrupted_run_leaves_failed_reports() {
    prepare
    plant_passing_reports
    twinpath attach "${both_paths[@]}" --nbd nbd --state-dir state --control control "${reports[@]}" &
    defer end_process $!
    wait_until 20 test -S control
    kill -TERM $!
    exits_with 1 wait $!
    reports_say 'nothing was tested'

    plant_passing_reports
    start_target --lun mem:8M
    start_attach "${both_paths[@]}" "${reports[@]}"
    disk_io -c 'write 0 4k'
    kill -KILL "$attach_pid"
    reports_say killed
}
run_case an_interrupted_run_leaves_failed_reports
