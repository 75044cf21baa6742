# shellcheck shell=bash
# shellcheck disable=SC2154  # run sets is_short
# shellcheck source=test/interop/lib/siw.sh
# The ibverbs provider, when its device is removed and added again.

add_rxe0() { in_guest sh -c '[ -d /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev eth0'; }

# The removal returns only when every program has closed the device.
remove_rxe0() {
    defer add_rxe0
    GUEST_TIMEOUT=30 in_guest rdma link delete rxe0 && return
    # shellcheck disable=SC2016  # for the guest's shell
    in_guest sh -c 'cat "/proc/$(pidof rdma)/stack"; ls -l /proc/[0-9]*/fd | grep infiniband; dmesg | tail -n 20'
    fail "rxe0 cannot be removed"
}

initiator_uses_a_device_that_returns() {
    local writes
    attach_guest_to_our_target
    start_load in_guest --ioengine=nbd --uri="$GUEST_NBD" --bsrange=4k-64k
    wait_until 60 holds_in_guest "$LUN0.paths[0].writes > 0"
    remove_rxe0
    wait_until 60 holds_in_guest "[$LUN0.paths[].state] == [\"failed\", \"active\"]"
    writes=$(in_guest "$TWINPATH" status --json --control /dev/shm/attach.control |
        jq -e "$LUN0.paths[0].writes")
    add_rxe0
    wait_until 60 holds_in_guest "$LUN0.paths[0] | .state == \"active\" and .writes > $writes"
    finish_load
}

target_uses_a_device_that_returns() {
    defer in_guest rm /dev/shm/disk
    start_on_ibverbs target target --listen "${GUEST_IPV4[0]}" --port 5556 --guid "$OUR_GUID" \
        --lun /dev/shm/disk,size=16M --allow "${HOST_IPV4[0]}" --state-dir /dev/shm/state.$SRANDOM
    attach --path "$PATH0:5556" --target-id "$OUR_GUID"
    remove_rxe0
    await_status attach "$LUN0.paths[0].state == \"failed\""
    add_rxe0
    await_paths
    round_trip "$NBD" /dev/shm/disk 64K
    stop attach
}

# In a guest that has run the other cases, ib_srpt cannot free its protection domain, and that holds
# up the removal.
if ! $is_short && [ -n "$GUEST_SHARE" ]; then
    guest_stop
    guest_start_or_skip
fi
in_full initiator_uses_a_device_that_returns
in_full target_uses_a_device_that_returns
