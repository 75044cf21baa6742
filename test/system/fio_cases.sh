# shellcheck shell=bash
# shellcheck disable=SC2154  # run and support.sh set the variables
# The distribution's fio, by NBD and by the engine.

fio_jobs=$here/../../tools/fio/jobs

# start_engine_target LINK [TARGET_OPTION...]
start_engine_target() {
    export TWINPATH_ENGINE=$build/libtwinpath-fio.so
    [ -f "$TWINPATH_ENGINE" ] || skip "the fio engine is not built; run tools/fio/fetch-headers"
    prepare
    export TWINPATH_PATHS="$net.11,$net.21 $net.12,$net.22"
    engine=(--ioengine="external:$TWINPATH_ENGINE" --paths="$TWINPATH_PATHS" --link="$1"
        --state_dir="$work/state" --verify_state_save=0 --output-format=json --output="$work/report")
    start_target --link "$1" --lun mem:16M "${@:2}"
}

engine_fio() { timeout 60 fio --name=job "${engine[@]}" "$@"; }

start_fio() {
    timeout 60 fio "$@" &
    fio_pid=$!
    defer end_process "$fio_pid"
}

start_engine_fio() { start_fio --name=job "${engine[@]}" "$@"; }

# An interrupted fio does not exit with 0, so its report is the verdict.
stop_fio() {
    kill -TERM "$fio_pid"
    wait_until 20 has_ended "$fio_pid"
}

expect_report() { sed -n '/^{/,$p' "$work/report" | json_is "$1" || fail "not so: $1"; }

expect_on_target() {
    target_status_is "$1" || fail "not so: $1"$'\n'"$(on_target status --json)"
}

# make_losing_twinpath FILE: a program that is twinpath, but loses one overwrite under --run, which
# must come last.
make_losing_twinpath() {
    # shellcheck disable=SC2016  # it expands them itself
    printf '#!/bin/bash\nexec %q "${@:1:$#-1}" "twinpath fault target lose-write; ${!#}"\n' "$build/twinpath" >"$1"
    chmod +x "$1"
}

# A slow disk lets the queue fill, however fast or loaded this machine is.
fio_reaches_depth_32_by_nbd() {
    start_both
    on_target fault target slow 200ms
    fio --name=job --ioengine=nbd --uri="$nbd" --rw=randread --iodepth=32 --io_size=256k
    expect_on_target '.deepest_queue >= 32'
}

fio_reaches_depth_32_by_engine() {
    start_engine_target "$1"
    on_target fault target slow 200ms
    engine_fio --thread --rw=randread --iodepth=32 --io_size=256k
    expect_report '.jobs[0].read.total_ios == 64'
    expect_on_target '.deepest_queue >= 32'
}

fio_engine_writes_each_named_disk() {
    start_engine_target "$1" --lun first.img --lun second.img --size 4M
    touch 1
    engine_fio --filename=1:2 --rw=write --bs=512k --iodepth=8 --buffer_pattern='"x"' \
        --end_fsync=1 --unlink=1
    head -c 4M /dev/zero | tr '\0' x >expected
    cmp first.img expected
    cmp second.img expected
    [ -e 1 ] || fail "fio removed a file that has the name of a disk"
    expect_on_target '[.luns[] | [.writes > 0, .flushes > 0]] == [[false, false], [true, true], [true, true]]'

    engine_fio --disk=2 --rw=trim --bs=1m --offset=1m --size=2m --iodepth=2
    dd if=/dev/zero of=expected bs=1M seek=1 count=2 conv=notrunc
    cmp second.img expected
}

fio_engine_verifies_all_sizes() {
    start_engine_target "$1"
    engine_fio --rw=randwrite --bsrange=512-2m --iodepth=16 --verify=crc32c --fsync=8 --sync=1
    engine_fio --rw=randrw --size=2m --iodepth=16 --verify=crc32c --iodepth_batch_complete_min=0 \
        --iodepth_batch_complete_max=16 --max_segment=4k --policy=round-robin
    expect_report '.jobs[0] | .write.total_ios > 0 and .read.total_ios > .write.total_ios'
}

fio_engine_runs_several_jobs() {
    start_engine_target roce
    engine_fio --numjobs=3 --size=1m --offset_increment=1m --rw=randwrite --iodepth=8 \
        --verify=crc32c --thinktime_blocks=200 "$@"
    expect_report '[.jobs[] | .read.total_ios, .write.total_ios] == [range(6) | 256]'
    expect_on_target '.counters.logins > 4'
}

fio_engine_shares_one_stack() {
    start_engine_target roce
    start_engine_fio --thread --numjobs=3 --control="$TWINPATH_CONTROL" --size=1m --offset_increment=1m \
        --rw=randwrite --iodepth=8 --verify=crc32c --loops=1000000 --runtime=50
    await_status '[.disks[].paths[].reads] | add > 3000'
    expect_on_target '[.channels[] | select(.state == "open")] | length == 2'
    stop_fio
    expect_report '[.jobs[] | .error == 0 and .write.total_ios > 0] == [true, true, true]'
}

fio_engine_stays_awake_while_fio_thinks() {
    start_engine_target roce
    start_engine_fio --thread --control="$TWINPATH_CONTROL" --rw=write --size=8k --thinktime=40s
    await_status '[.disks[].paths[].writes] | add == 1'
    twinpath fault hca0 cut
    await_status '.disks[0].state == "degraded"'
    expect_status '[.disks[].paths[].writes] | add == 1'
    stop_fio
}

fio_engine_fails_over() {
    start_engine_target "$1"
    sed "s|^loops=.*|loops=1000000\nlink=$1\nstate_dir=$work/state|" "$fio_jobs/engine-verify.fio" >job.fio
    start_fio --output-format=json --output="$work/report" job.fio
    local reads
    TWINPATH_CONTROL=$work/twinpath-fio.control
    await_status '.disks[0].paths[0].writes > 0'
    twinpath fault hca0 cut
    await_status '.disks[0].paths[0].failures > 0'
    reads=$(twinpath status --json | jq '.disks[0].paths[1].reads')
    await_status ".disks[0].paths[1].reads > $reads + 8190"
    stop_fio
    expect_report '.jobs[0].error == 0'
}

fio_engine_outlives_a_killed_shm_target() {
    start_engine_target shm --lun disk.img,size=4M
    start_engine_fio --thread --control="$TWINPATH_CONTROL" --disk=1 --rw=randwrite --iodepth=32 \
        --stall_timeout=300ms --verify=crc32c --loops=1000000 --runtime=50
    await_status '[.disks[].paths[].reads] | add > 0'
    expect_status '[.disks[].paths[] | .. | objects | select(.icrc_check) | [.icrc_check, .mtu]] |
        unique == [["none", 32768]]'
    kill -KILL "$target_pid"
    wait "$target_pid" || true
    start_target --link shm --lun mem:16M --lun disk.img
    wait_until 30 target_status_is '.luns[1].reads > 2048'
    stop_fio
    expect_report '.jobs[0].error == 0'
}

# On a blank disk the first overwrite comes in the second pass, which here is the last.
fio_engine_job_notices_a_lost_overwrite() {
    start_engine_target roce
    sed "s|^loops=.*|loops=2\nstate_dir=$work/state|" "$fio_jobs/engine-verify.fio" >job.fio
    on_target fault target lose-write
    ! fio job.fio 2>errors || fail "the job passed"
    grep 'verify: bad header numberio' errors
}

fio_nbd_job_notices_a_lost_overwrite_in_its_last_pass() {
    prepare
    if grep -E '^(runtime|time_based)' "$fio_jobs"/*-verify.fio; then fail "some writes go unverified"; fi
    sed 's/^loops=.*/loops=2/' "$fio_jobs/nbd-verify.fio" >job.fio
    twinpath lab --lun mem:16M --run 'fio job.fio'
    exits_with 1 twinpath lab --lun mem:16M --run 'twinpath fault target lose-write && fio job.fio' 2>errors
    grep 'verify: bad header numberio' errors
}

the_demo_notices_a_lost_overwrite() {
    prepare
    make_losing_twinpath losing
    exits_with 1 env TWINPATH="$work/losing" "$here/../../tools/demo/run" 2>errors
    grep 'verify: bad header numberio' errors
}

fio_engine_stops_when_interrupted_in_an_outage() {
    start_engine_target roce
    start_engine_fio --control="$TWINPATH_CONTROL" --no_path_timeout=forever --rw=randread --iodepth=4 \
        --time_based --runtime=50
    await_status '.disks[0].paths[0].reads > 0'
    twinpath fault all down
    stop_fio
    expect_report '.jobs[0].error == 5'
}

engine_refuses() {
    ! engine_fio "${@:2}" 2>errors || fail "fio accepted ${*:2}"
    grep -F -- "$1" errors || fail "wrong message for ${*:2}: $(cat errors)"
}

fio_engine_names_what_is_wrong() {
    start_engine_target roce
    engine_refuses "--path_timeout: " --path_timeout=soon
    engine_refuses "did you mean 'failover'?" --policy=failovr
    engine_refuses "has no disk" --disk=7 --connect-timeout=1s
    printf 'nbd = unused\nread-only = yes\n' >attach.conf
    engine_refuses "the disk is read-only" --config=attach.conf --rw=write
    engine_refuses "the disk is read-only" --read_only --rw=trim
    engine_refuses "multiple" --bs=100
    engine_refuses "add 'thread'" --numjobs=2 --control="$TWINPATH_CONTROL"
    engine_refuses "create_serialize" --create_serialize=0
    engine_refuses "path hca0" --paths="$net.11,$net.99" --connect_timeout=100ms
}

fio_engine_replays_a_log() {
    start_engine_target roce --lun mem:16M
    trace_of() { printf '%s\n' 'fio version 2 iolog' "$1 add" "$1 open" "$1 write 0 4096" "$1 close" >trace; }
    trace_of /dev/elsewhere
    engine_fio --read_iolog=trace --replay_redirect=1
    engine_fio --read_iolog=trace --disk=1
    engine_refuses "replay_redirect=LUN" --read_iolog=trace --connect_timeout=300ms
    engine_refuses "different disks" --read_iolog=trace --disk=0 --replay_redirect=1
    trace_of 1
    engine_fio --read_iolog=trace --read_iolog_chunked=1
    expect_on_target '[.luns[].writes] == [0, 3]'
}

fio_engine_runs_all_jobs_or_none() {
    start_engine_target roce
    engine_refuses "add 'thread'" --numjobs=4 --group_reporting --rw=write --control="$TWINPATH_CONTROL"
    expect_on_target '.luns[0].writes == 0'
}

run_case fio_engine_replays_a_log
run_case fio_engine_runs_all_jobs_or_none
run_case fio_reaches_depth_32_by_nbd
for link in roce shm; do
    run_case fio_reaches_depth_32_by_engine "$link"
    run_case fio_engine_verifies_all_sizes "$link"
    run_case fio_engine_fails_over "$link"
done
run_case fio_engine_writes_each_named_disk roce
run_case fio_engine_runs_several_jobs
run_case fio_engine_runs_several_jobs --thread
run_case fio_engine_runs_several_jobs --thread --thinktime=10ms
run_case fio_engine_shares_one_stack
run_case fio_engine_stays_awake_while_fio_thinks
run_case fio_engine_outlives_a_killed_shm_target
run_case fio_engine_job_notices_a_lost_overwrite
run_case fio_nbd_job_notices_a_lost_overwrite_in_its_last_pass
run_case the_demo_notices_a_lost_overwrite
run_case fio_engine_stops_when_interrupted_in_an_outage
run_case fio_engine_names_what_is_wrong
