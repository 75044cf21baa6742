# shellcheck shell=bash
# Debian's programs under `twinpath exec` on this machine, against the same on the guest's kernel.

# start_under_exec NAME ADDRESS PROGRAM...: `await NAME` gives its status.
start_under_exec() {
    spawn_in_host "$TWINPATH" exec --address "$2" --control "$WORK/$1" -- "${@:3}" >"$WORK/$1.log" 2>&1
    # shellcheck disable=SC2034  # for await
    process_ids["$1"]=$!
    defer tail -n 40 "$WORK/$1.log"
    defer kill_now "$1"
}

# rping_under_exec_pings_linux OUR_ADDRESS LINUX_ADDRESS
rping_under_exec_pings_linux() {
    start_in_guest rping rping -s -a "$2" -S 60000 -C 5
    wait_until 30 linux_listens_on 7174
    prints 'rdma-ping-4: ' twinpath exec --address "$1" -- rping -c -v -V -a "$2" -S 60000 -C 5
    await rping
}

rping_under_exec_answers_linux() {
    start_under_exec rping "$1" rping -s -a "$1" -S 60000 -C 5
    await_status rping '.hcas[0].process'
    prints 'rdma-ping-4: ' in_guest rping -c -v -V -a "$1" -S 60000 -C 5
    await rping
}

udaddy_under_exec_finds_linux_and_is_found() {
    start_in_guest udaddy udaddy -b "${GUEST_IPV4[0]}"
    wait_until 30 linux_listens_on 7174
    prints 'return status 0' twinpath exec --address "${HOST_IPV4[0]}" -- udaddy -s "${GUEST_IPV4[0]}"
    await udaddy
    start_under_exec udaddy "${HOST_IPV4[0]}" udaddy
    await_status udaddy '.hcas[0].process'
    prints 'return status 0' in_guest udaddy -s "${HOST_IPV4[0]}"
    await udaddy
}

host_listens_on_tcp() { in_host ss -Hltn "sport = $1" | grep .; }

# perftest_under_exec_serves_linux PROGRAM: the queue pairs are moved by hand, with no RDMA-CM.
perftest_under_exec_serves_linux() {
    start_under_exec perftest "${HOST_IPV4[0]}" "$1" -F -n 50
    wait_until 30 host_listens_on_tcp 18515
    in_guest "$1" -F -n 50 -d rxe0 -x 1 "${HOST_IPV4[0]}"
    await perftest
}

# Prints the counts. What Twinpath does not advertise skips itself, and says that it is not supported.
suite_of_rdma_core_passes_as_on_soft_roce() {
    local suite=$INTEROP_DIR/../support/rdma-core-suite
    [ -d /usr/share/doc/rdma-core/tests ] || skip "python3-pyverbs is not installed, or has no tests"
    GUEST_TIMEOUT=900 in_guest "$suite" --dev rxe0 --gid 1 >"$WORK/linux" 2>/dev/null
    twinpath exec --address "${HOST_IPV4[0]}" -- "$suite" >"$WORK/ours" 2>/dev/null
    awk 'FILENAME ~ /linux$/ { total++; if ($1 == "passed") { linux[$2] = 1; theirs++ }; next }
         $1 == "passed" { ours++ }
         !($2 in linux) { next }
         $1 == "passed" { both++; next }
         { print }
         $1 == "skipped" && /not supported/ { unadvertised++ }
         END {
             printf "Of %d tests Soft-RoCE passes %d, and Twinpath %d. Both pass %d; %d need what Twinpath does not advertise.\n",
                 total, theirs, ours, both, unadvertised
             exit !(theirs > 0 && both >= 0.9 * (theirs - unadvertised))
         }' "$WORK/linux" "$WORK/ours"
}

always rping_under_exec_pings_linux "${HOST_IPV4[0]}" "${GUEST_IPV4[0]}"
always rping_under_exec_answers_linux "${HOST_IPV4[0]}"
in_full rping_under_exec_pings_linux "${HOST_IPV6[1]}" "${GUEST_IPV6[1]}"
in_full rping_under_exec_answers_linux "${HOST_IPV6[1]}"
in_full udaddy_under_exec_finds_linux_and_is_found
for perftest in ib_{write,read,send,atomic}_bw; do in_full perftest_under_exec_serves_linux "$perftest"; done
in_full suite_of_rdma_core_passes_as_on_soft_roce
