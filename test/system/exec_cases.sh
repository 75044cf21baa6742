# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and the program's shell expands quotes
# `twinpath exec`, with Debian's own programs, as a user with no privilege.

# Leaves in $exec_as_user the command up to its options. The build may lie where that user cannot
# reach it, so this runs a copy.
prepare_exec() {
    local program
    for program; do command -v "$program" >/dev/null || skip "$program is missing; run tools/setup test"; done
    prepare
    unset TWINPATH_CONTROL
    server=$net.1 client=$net.2 port=$((20000 + RANDOM % 10000))
    exec_as_user=(timeout --kill-after=5 60)
    if ((EUID == 0)); then
        cp "$build/twinpath" "$build/libtwinpath-preload.so" .
        chown nobody .
        PATH=$work:$PATH
        exec_as_user+=(setpriv --reuid=nobody --regid=nogroup --clear-groups env -u XDG_RUNTIME_DIR)
    fi
    exec_as_user+=(twinpath exec)
}

hca_is() { twinpath status --json --control "$work/$1.control" | json_is ".hcas[0] | $2"; } 2>/dev/null
listens_on_tcp() { ss -Hltn "sport = $port" | grep -q .; }
has_opened_its_hca() { hca_is server .process; }

# start_end server|client [OPTION...] -- PROGRAM...: leaves its ID in $started.
start_end() {
    "${exec_as_user[@]}" --address "${!1}" --control "$work/$1.control" "${@:2}" >"$1.log" 2>&1 &
    started=$!
    defer cat "$work/$1.log"
    defer end_process "$started"
}

# run_pair SERVER_IS_READY 'SERVER WORDS' 'CLIENT WORDS': both must succeed.
run_pair() {
    local server_pid
    # shellcheck disable=SC2086  # they are words
    {
        start_end server -- $2
        server_pid=$started
        wait_until 20 "$1"
        start_end client -- $3
    }
    wait "$started"
    wait "$server_pid"
}

# For programs that meet over TCP first, and take the server's address last.
run_tcp_pair() { run_pair listens_on_tcp "$* -p $port" "$* -p $port $server"; }

exec_shows_one_hca_for_each_address() {
    prepare_exec ibv_devinfo
    "${exec_as_user[@]}" --address "$server" --address "$client" -- ibv_devinfo -v -d hca1 >devices
    grep -q PORT_ACTIVE devices
    grep -qE "GID\[ *0\]:\s+::ffff:$client, RoCE v2" devices
}
run_case exec_shows_one_hca_for_each_address

exec_runs_the_pingpongs_of_ibverbs_utils() {
    prepare_exec ibv_rc_pingpong
    run_tcp_pair ibv_rc_pingpong -g 0 -n 100 -c
    run_tcp_pair ibv_rc_pingpong -g 0 -n 100 -c --events --new_send
    run_tcp_pair ibv_ud_pingpong -g 0 -n 100 -c
    run_tcp_pair ibv_srq_pingpong -g 0 -n 100 -c
    if grep 'invalid data' ./*.log; then fail "the data was damaged"; fi
}
run_case exec_runs_the_pingpongs_of_ibverbs_utils

exec_runs_rdmacm_utils() {
    prepare_exec rping
    run_pair has_opened_its_hca "rping -s -a $server -S 60000" "rping -c -a $server -C 10 -S 60000 -V"
    run_pair has_opened_its_hca "rping -s -q" "rping -c -q -a $server -C 10 -vV"
    grep -q rdma-ping-9 client.log
    run_pair has_opened_its_hca "ucmatose -c 8 -m" "ucmatose -c 8 -m -s $server"
    run_pair has_opened_its_hca udaddy "udaddy -s $server"
    run_pair has_opened_its_hca rdma_server "rdma_client -s $server"
    run_pair has_opened_its_hca "rstream -S 5000 -C 10 -I 2 -T v" "rstream -S 5000 -C 10 -I 2 -T v -s $server"
}
run_case exec_runs_rdmacm_utils

exec_runs_perftest() {
    local program
    prepare_exec ib_write_bw
    # -F and -N leave out checks of the CPU's clock, and a search for the peak.
    for program in ib_{write,read,send,atomic}_bw; do run_tcp_pair "$program" -F -N -n 200; done
    for program in ib_{write,send}_lat; do run_tcp_pair "$program" -F -n 20; done
    run_pair has_opened_its_hca "ib_send_bw -F -N -n 200 -R -q 2" "ib_send_bw -F -N -n 200 -R -q 2 $server"
}
run_case exec_runs_perftest

# exec_runs_fi_pingpong ENDPOINT
exec_runs_fi_pingpong() {
    local program="fi_pingpong -p verbs -e $1 -c -I 10 -S 1024"
    prepare_exec fi_pingpong
    run_pair listens_on_tcp "$program -B $port" "$program -P $port $server"
}
run_case exec_runs_fi_pingpong msg
run_case exec_runs_fi_pingpong rdm
run_case exec_runs_fi_pingpong dgram

# exec_runs_fio VERB. fio allows no RNR retry, so the server posts all its receives at once.
exec_runs_fio() {
    local program="fio --name=rdma --ioengine=rdma --port=8998 --size=1m --bs=64k"
    prepare_exec fio
    fio --enghelp=rdma >/dev/null 2>&1 || skip "this fio has no rdma engine"
    run_pair has_opened_its_hca "$program --rw=read --iodepth=16" \
        "$program --rw=write --iodepth=4 --hostname=$server --verb=$1"
    grep -q 'WRITE: .*io=1024KiB' client.log
}
run_case exec_runs_fio write
run_case exec_runs_fio send

exec_passes_the_suite_of_rdma_core() {
    prepare_exec /usr/bin/python3
    cp "$here/../support/rdma-core-suite" .
    "${exec_as_user[@]}" --address "$server" -- ./rdma-core-suite >results
    if grep ^failed results; then fail "these failed"; fi
    # So that skipping is no way to pass.
    (($(grep -c ^passed results) >= 80)) || fail "too few have passed: $(cat results)"
}
run_case exec_passes_the_suite_of_rdma_core

# exec_passes_own_tests PROGRAM_IN_BUILD
exec_passes_own_tests() {
    [ -x "$build/test/$1" ] || skip "$1 is not built"
    prepare_exec
    cp "$build/test/$1" program
    TWINPATH_VERBS_ADDRESSES=$server,$client "${exec_as_user[@]}" --address "$server" --address "$client" \
        --address "$net.3" -- ./program --gtest_brief=1
}
run_case exec_passes_own_tests tools/preload/preload_test
run_case exec_passes_own_tests verbs/verbs_conformance_test

exec_needs_no_io_uring() {
    [ -x "$build/test/without-io-uring" ] || skip "without-io-uring is not built"
    prepare_exec rping
    exec_as_user=("$build/test/without-io-uring" "${exec_as_user[@]}")
    run_pair has_opened_its_hca "rping -s" "rping -c -a $server -C 3 -V"
}
run_case exec_needs_no_io_uring

ib_write_bw_sees_a_cut_as_a_retry_error() {
    prepare_exec ib_write_bw
    start_end server -- ib_write_bw -F -p "$port" -D 30
    wait_until 20 listens_on_tcp
    start_end client -- ib_write_bw -F -p "$port" -D 30 "$server"
    wait_until 20 hca_is client '.counters.packets_received > 100'
    twinpath status --control client.control | grep -E "^  hca0 +$client +active +[0-9]+ +1 "
    twinpath fault hca0 cut --control client.control
    if wait "$started"; then fail "it has succeeded"; fi
    # 12 is IBV_WC_RETRY_EXC_ERR.
    grep -q 'Failed status 12' client.log
}
run_case ib_write_bw_sees_a_cut_as_a_retry_error

ib_write_bw_finishes_under_loss_with_a_report_and_a_capture() {
    local server_pid
    prepare_exec ib_write_bw tshark
    printf '%s\n' 'expect no errors' 'expect hca0 never fails' 'at 0s hca0 loss 1%' >lossy
    start_end server -- ib_write_bw -F -N -p "$port" -n 200
    server_pid=$started
    wait_until 20 listens_on_tcp
    start_end client --scenario lossy --report report.json --report report.html --capture packets -- \
        ib_write_bw -F -N -p "$port" -n 200 "$server"
    wait "$started"
    wait "$server_pid"
    json_is '.passed and .requests.count == 200 and .paths[0].bytes == 200 * 65536 and .faults[0].met_io' report.json
    grep -q 'loss 1%' report.html
    # A NAK for a gap in the sequence.
    tshark -n -r packets -Y 'infiniband.aeth.syndrome == 96' | grep Acknowledge >/dev/null
}
run_case ib_write_bw_finishes_under_loss_with_a_report_and_a_capture

a_scenario_judges_a_program() {
    prepare_exec rping
    printf '%s\n' 'expect no errors' 'at 0s hca0 delay 1ms' 'expect hca0 failed within 10ms' >wrong
    start_end server -- rping -s
    wait_until 20 has_opened_its_hca
    exits_with 1 "${exec_as_user[@]}" --address "$client" --scenario wrong --report report.xml -- \
        rping -c -a "$server" -C 10
    grep -q 'failures="1"' report.xml
    grep 'expect hca0 failed.*<failure' report.xml
    exits_with 1 "${exec_as_user[@]}" --address "$client" --report report.json -- true
    json_is '.expectations[0].name == "an HCA is used" and (.passed | not)' report.json
}
run_case a_scenario_judges_a_program

a_fault_waits_for_the_process_that_opens_the_hca() {
    prepare_exec ibv_devinfo
    "${exec_as_user[@]}" --address "$server" -- sh -ec '
        twinpath fault hca0 down for 5m
        twinpath status | grep "fault on hca0: down"
        ibv_devinfo | grep PORT_DOWN
        ibv_devinfo | grep PORT_DOWN
        twinpath fault all clear
        ibv_devinfo | grep PORT_ACTIVE
        twinpath events | grep "hca0 is open in process"'
}
run_case a_fault_waits_for_the_process_that_opens_the_hca

attach_on_ibverbs_survives_a_cut_under_exec() {
    prepare_exec fio
    start_target --lun mem:16M --allow-user any
    export TWINPATH_CONTROL=$work/attach.control
    serve attach "${exec_as_user[@]}" --address "$net.11" --address "$net.12" --control "$work/exec.control" -- \
        twinpath attach --provider ibverbs "${both_paths[@]}" --policy round-robin --nbd "$work/nbd" \
        --target-id "$(on_target status --json | jq -r .target_port_id)" --control "$TWINPATH_CONTROL" \
        --state-dir "$work/own-state"
    await_status '[.hcas[].provider] == ["ibverbs", "ibverbs"] and [.disks[0].paths[].state] == ["active", "active"]'
    start_load 3 --size=4m
    twinpath fault hca0 cut --control exec.control
    await_status '.disks[0].paths[0].state == "failed"'
    wait "$load_pid"
    disk_io -c 'write -P 7 0 1M' -c 'read -P 7 0 1M'
    twinpath fault hca0 clear --control exec.control
    await_status '.disks[0].state == "healthy" and .disks[0].paths[0].logins > 1'
}
run_case attach_on_ibverbs_survives_a_cut_under_exec

exec_passes_on_status_and_signals() {
    prepare_exec
    exits_with 7 twinpath exec --address "$server" -- sh -c 'exit 7'
    [ "$(echo data | twinpath exec --address "$server" -- cat)" = data ]
    serve program twinpath exec --address "$server" -- sh -c 'trap "exit 9" TERM; echo ready; while sleep 0.05; do :; done'
    refuses 1 "belongs to another 'twinpath exec'" twinpath exec --address "$server" -- true
    kill "$served"
    exits_with 9 wait "$served"
}
run_case exec_passes_on_status_and_signals

exec_runs_a_sanitized_program_and_shows_it_no_leak() {
    prepare_exec g++
    g++ -fsanitize=address -x c - -o program -libverbs <<'EOF' || skip "g++ has no AddressSanitizer"
#include <infiniband/verbs.h>
int main(void) {
    struct ibv_device** devices = ibv_get_device_list(0);
    struct ibv_context* context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    return ibv_close_device(context);
}
EOF
    "${exec_as_user[@]}" --address "$server" -- setarch -R ./program
}
run_case exec_runs_a_sanitized_program_and_shows_it_no_leak

exec_refuses_bad_input() {
    prepare
    refuses 2 "name a program" twinpath exec --address "$net.1"
    refuses 2 "--address" twinpath exec --address nowhere -- true
    refuses 2 "each --address once" twinpath exec --address "$net.1" --address "$net.1" -- true
    refuses 1 "no-such-program" twinpath exec --address "$net.1" -- no-such-program
    refuses 2 "there is no disk" twinpath exec --address "$net.1" --address "$net.2" --scenario cable-pull -- true
    refuses 2 "the last is hca0" twinpath exec --address "$net.1" -- twinpath fault hca1 cut
    refuses 1 "breaks only links" twinpath exec --address "$net.1" -- twinpath fault target crash
    start_target --lun mem:1M
    refuses 1 "is in use by" twinpath exec --address "$net.21" -- true
}
run_case exec_refuses_bad_input

exec_ends_as_its_program_does() {
    prepare_exec
    exits_with 139 twinpath exec --address "$server" -- sh -c 'kill -SEGV $$' 2>errors
    grep 'Segmentation fault' errors
    # xargs gives 125 for a command that a signal has killed, and 123 for one that exits with 130.
    exits_with 125 env --default-signal=INT xargs twinpath exec --address "$server" -- \
        sh -c 'kill -INT $PPID; exec sleep 10' </dev/null
}
run_case exec_ends_as_its_program_does

exec_sets_the_dscp_and_passes_over_a_type_of_service() {
    prepare_exec ib_write_bw tshark
    local bandwidth=(ib_write_bw -R --tos 104 -n 10 -F -p "$port")
    start_end server -- "${bandwidth[@]}"
    wait_until 20 has_opened_its_hca
    start_end client --dscp 26 --capture out.pcap -- "${bandwidth[@]}" "$server"
    wait "$started"
    [ "$(tshark -r out.pcap -Y "ip.src == $client" -T fields -e ip.dsfield.dscp | sort -u)" = 26 ]
}
run_case exec_sets_the_dscp_and_passes_over_a_type_of_service
