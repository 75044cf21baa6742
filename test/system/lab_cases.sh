# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and lab's shell expands quotes
# Scenarios, the checker and reports. test/soak runs every shipped scenario.

a_ghost_write_shows_only_without_a_fence() {
    prepare
    local run=(twinpath lab --lun mem:64M --scenario ghost-write --run 'twinpath check --duration 2s --json')
    exits_with 1 "${run[@]}" --fence none --report unfenced.xml >unfenced.json &
    "${run[@]}" --report report.json --report report.html >fenced.json
    wait $!
    json_is '.passed and .writes > 0 and .trims > 0 and .bytes_read_at_end == .size' fenced.json
    json_is '(.passed | not) and .damage.stale > 0 and .io_errors == 0' unfenced.json
    json_is '.passed and (.faults[] | select(.fault == "hca0 cut") |
        .detect_seconds >= 0.005 and .fence_seconds > 0 and .recover_seconds > 0)' report.json
    grep -q 'check passed' report.html
    grep -q 'failures="1"' unfenced.xml
}
run_case a_ghost_write_shows_only_without_a_fence

the_checker_and_fio_notice_one_lost_overwrite() {
    prepare
    local lose='twinpath fault target lose-write'
    exits_with 1 twinpath lab --lun mem:1M --run "$lose && twinpath check --duration 1s --json" >check.json
    json_is '.damage == {lost: 1, stale: 0, torn: 0, misdirected: 0, corrupt: 0}' check.json
    # The disk is written first, so that fio's first pass overwrites however slow the machine is.
    head -c 16M /dev/urandom >disk.img
    cp "$here/../../tools/fio/jobs/nbd-verify.fio" .
    exits_with 1 twinpath lab --lun disk.img --run "$lose && fio nbd-verify.fio" &>fio.log
    grep -q '^verify: bad' fio.log || fail "fio did not fail by verifying: $(cat fio.log)"
}
run_case the_checker_and_fio_notice_one_lost_overwrite

memory_outlasts_the_target_and_an_hca_returns() {
    prepare
    cat >all.scenario <<'END'
expect no errors
wait for writes
hca0 qp-error
expect hca0 failed within 10s
expect hca0 up within 10s
hca1 remove
expect hca1 removed
hca1 clear
expect hca1 up within 10s
target freeze
expect disk queueing within 10s
target crash
expect hca0 failed within 10s
target restart
expect disk healthy within 20s
END
    without_privilege twinpath lab --lun mem:8M --stall-timeout 300ms --scenario all.scenario \
        --report report.json --run 'twinpath check --duration 1s'
    json_is '[.faults[].fault] == ["hca0 qp-error", "hca1 remove", "target freeze", "target crash"] and
        all(.expectations[]; .status == "passed")' report.json
}
run_case memory_outlasts_the_target_and_an_hca_returns

attach_fails_when_an_expectation_does() {
    prepare
    start_target --lun mem:8M
    printf '%s\r\n' 'TARGET slow 1ms' 'hca0 down' 'expect hca0 failed within 10s' 'expect disk healthy' >own.scenario
    local attach=(twinpath attach "${both_paths[@]}" --nbd "$work/nbd" --state-dir state --scenario own.scenario
        --run "qemu-io -f raw '$nbd' -c 'read 0 4k'")
    refuses 2 "own.scenario:1: a fault of the target needs its control socket" "${attach[@]}"
    exits_with 1 "${attach[@]}" --target-control target.control --report report.json
    json_is '[.expectations[] | [.line, .status]] == [[3, "passed"], [4, "failed"], [null, "passed"]]' report.json
    target_status_is '.faults == ["slow 1ms"]'
}
run_case attach_fails_when_an_expectation_does

lab_and_check_refuse_before_anything_starts() {
    prepare
    echo 'at 1s hca2 cut' >bad.scenario
    refuses 2 "bad.scenario:1: there is no HCA named 'hca2'" twinpath lab --scenario bad.scenario --lun new.img --size 1M
    refuses 2 "one of all-paths-down, " twinpath lab --scenario cable-pul
    refuses 2 "at most 256 KiB" twinpath lab --scenario /dev/zero
    refuses 2 "names no format" twinpath lab --report report.pdf
    refuses 2 "cannot write the report" twinpath lab --report missing/report.html
    [ ! -e new.img ] || fail "the target was started"
    refuses 2 "say what to check" twinpath check
    refuses 2 "not a block device" twinpath check --device bad.scenario --overwrite
    refuses 1 "cannot connect" twinpath check --nbd "$nbd" --overwrite
    serve lab twinpath lab --lun new.img --size 1M --lun mem:1M --control "$TWINPATH_CONTROL"
    refuses 1 "a mem: LUN would end" twinpath fault target crash
    refuses 2 "add --overwrite" twinpath check
    cmp -n 1M new.img /dev/zero
}
run_case lab_and_check_refuse_before_anything_starts

# plant_damage PID_OF_CHECK: copies one written block of disk.img over all the others.
plant_damage() {
    wait_until 20 eval '! cmp -s -n 4096 disk.img /dev/zero'
    kill -STOP "$1"
    for _ in {1..64}; do head -c 4096 disk.img; done >planted
    dd if=planted of=disk.img conv=notrunc status=none
    kill -CONT "$1"
    signal_unless_ended INT "$1"
}

# $@ names a disk of 256 KiB that disk.img holds.
check_passes_until_damage_is_planted() {
    twinpath check "$@" --overwrite --duration 200ms
    dd if=/dev/zero of=disk.img bs=256k count=1 conv=notrunc status=none
    twinpath check "$@" --overwrite --duration 60s --queue-depth 1 --json >verdict.json &
    plant_damage $!
    exits_with 1 wait $!
    json_is '.damage | add > 0' verdict.json
}

the_checker_judges_qemu_nbd() {
    prepare
    truncate -s 256K disk.img
    qemu-nbd --persistent --format raw --discard unmap --socket "$work/nbd" disk.img &
    defer end_process $!
    wait_until 10 test -S nbd
    check_passes_until_damage_is_planted --nbd "$nbd"
}
run_case the_checker_judges_qemu_nbd

the_checker_judges_a_loop_device() {
    need_mounting
    prepare
    truncate -s 256K disk.img
    local device
    device=$(losetup --find --show --sector-size 4096 disk.img)
    defer losetup --detach "$device"
    check_passes_until_damage_is_planted --device "$device"
}
run_case the_checker_judges_a_loop_device
