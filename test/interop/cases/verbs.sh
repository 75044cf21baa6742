# shellcheck shell=bash
# The emulated HCA against Linux's verbs, and the ibverbs provider on the guest's Soft-RoCE.

linux_listens_on() { in_guest rdma resource show cm_id | grep "LISTEN.*:$1"; }

# pings_linux OUR_ADDRESS LINUX_ADDRESS SIZE
pings_linux() {
    start_in_guest rping rping -s -v -a "$2" -S "$3" -C 10
    wait_until 30 linux_listens_on 7174
    prints '10 pings' twinpath hca rping --address "$1" --connect "$2" --size "$3" --count 10
    await rping
    prints 'rdma-ping-9: ' cat "$WORK/rping.log"
}

# With -V, Linux checks that what we write back is what we read.
answers_pings_from_linux() {
    start rping hca rping --address "$1"
    prints 'rdma-ping-9: ' in_guest rping -c -v -V -a "$1" -S "$2" -C 10
    await rping
    prints '10 pings' cat "$WORK/rping.log"
}

# Soft-RoCE connects two ends on one machine only if they are on one device.
ibverbs_conforms_at() {
    local suite=$BUILD/test/verbs/verbs_conformance_test
    [ -x "$suite" ] || skip "$suite is not built"
    GUEST_TIMEOUT=600 in_guest env "TWINPATH_VERBS_ADDRESSES=$1,$1" "$suite" --gtest_brief=1
}

# attach_on_ibverbs TARGET_ADDRESS0 TARGET_ADDRESS1 GUID, and put it under verified load.
attach_on_ibverbs() {
    start_on_ibverbs attach attach --path "${GUEST_IPV4[0]},$1" --path "${GUEST_IPV4[1]},$2" \
        --target-id "$3" --policy round-robin --connect-timeout 30s --nbd /dev/shm/nbd \
        --state-dir "$(in_guest mktemp -d)"
    start_load in_guest --ioengine=nbd --uri='nbd+unix:///?socket=/dev/shm/nbd' --bsrange=4k-64k
    wait_until 60 holds_in_guest "[$LUN0.paths[].writes > 0] == [true, true]"
}

ibverbs_initiator_survives_a_silent_cut() {
    serve
    attach_on_ibverbs "${HOST_IPV4[@]}" "$OUR_GUID"
    defer mend_link 0
    cut_link 0
    wait_until 60 holds_in_guest "$LUN0.paths[0].state == \"failed\""
    finish_load
    mend_link 0
    wait_until 60 holds_in_guest "$LUN0.paths[0].logins > 1"
    stop_in_guest attach
}

ibverbs_initiator_uses_linux_target() {
    use_linux_target
    attach_on_ibverbs "${GUEST_IPV4[@]}" "$(linux_target guid)"
    finish_load
    stop_in_guest attach
}

ibverbs_target_serves_our_initiator() {
    defer in_guest rm /dev/shm/disk
    start_on_ibverbs target target --listen "${GUEST_IPV4[0]}" --listen "${GUEST_IPV4[1]}" \
        --port 5556 --guid "$OUR_GUID" --lun /dev/shm/disk,size=16M "${HOST_IPV4[@]/#/--allow=}" \
        --state-dir "$(in_guest mktemp -d)"
    attach --path "$PATH0:5556" --path "$PATH1:5556" --target-id "$OUR_GUID" --policy round-robin \
        --path-timeout 1s
    await_paths
    round_trip "$NBD" /dev/shm/disk 512
    round_trip "$NBD" /dev/shm/disk 2M
    stop attach
    stop_in_guest target
}

always pings_linux "${HOST_IPV4[0]}" "${GUEST_IPV4[0]}" 64
in_full pings_linux "${HOST_IPV6[1]}" "${GUEST_IPV6[1]}" 60000
always answers_pings_from_linux "${HOST_IPV4[0]}" 60000
in_full answers_pings_from_linux "${HOST_IPV6[1]}" 64
in_full ibverbs_initiator_survives_a_silent_cut
in_full ibverbs_initiator_uses_linux_target
in_full ibverbs_target_serves_our_initiator
always ibverbs_conforms_at "${GUEST_IPV4[0]}"
in_full ibverbs_conforms_at "${GUEST_IPV6[1]}"
