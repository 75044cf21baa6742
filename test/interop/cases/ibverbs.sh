# shellcheck shell=bash
# What real adapters and their networks need, mostly of the ibverbs provider.

# shellcheck source=test/interop/lib/siw.sh
source "$INTEROP_DIR/lib/siw.sh"

readonly GUEST_NBD='nbd+unix:///?socket=/dev/shm/nbd'
# ib_srpt listens on an IPv6 socket, and on siw it then cannot place an IPv4 address.
readonly SIW_ADDRESS=fd77:c::2
readonly NO_PATH_HAS_FAILED="[$LUN0.paths[] | .logins == 1 and .state == \"active\"] | all"

# attach_nbd_in_guest OPTION...
attach_nbd_in_guest() {
    start_on_ibverbs attach attach --policy round-robin --connect-timeout 30s --nbd /dev/shm/nbd \
        --state-dir /dev/shm/state.$SRANDOM "$@"
}

# A single emulated core can starve one device for long, which is not what these cases are about.
attach_guest_to_our_target() {
    DISK_SIZE=32M serve
    attach_nbd_in_guest --path "${GUEST_IPV4[0]},${HOST_IPV4[0]}" --target-id "$OUR_GUID" \
        --path "${GUEST_IPV4[1]},${HOST_IPV4[1]}" --path-timeout 5s
    wait_until 60 holds_in_guest "[$LUN0.paths[].state] == [\"active\", \"active\"]"
}

# verify_in_guest FIO_OPTION...: one pass of writes, and one of reads.
verify_in_guest() {
    GUEST_TIMEOUT=300 in_guest fio --name=verified --thread --ioengine=nbd --uri="$GUEST_NBD" \
        --rw=randwrite --verify=pattern --verify_pattern="%o$(printf '0x%08x' $SRANDOM)" \
        --verify_fatal=1 --verify_state_save=0 --output=/dev/null "$@"
}

# Root is exempt from the limit unless it gives up this capability.
with_locked_memory() { echo "setpriv --bounding-set -ipc_lock prlimit --memlock=$(($1 << 20))"; }

# The kernel's own count of the times that it has pinned memory for an RDMA device.
count_pinning() {
    local events=/sys/kernel/tracing/kprobe_events
    in_guest sh -ec "[ -e $events ] || mount -t tracefs tracefs ${events%/*}
                     echo 'p:twinpath/pin ib_umem_get' >$events
                     echo 1 >${events%/*}/events/twinpath/enable"
    defer in_guest sh -c "echo 0 >${events%/*}/events/twinpath/enable; echo >$events"
}
times_pinned() { in_guest cat /sys/kernel/tracing/kprobe_profile | awk '{print $2}'; }

# Writes of 16 KiB are too long to travel inside their commands.
registers_nothing_for_each_io() {
    local before
    count_pinning
    attach_guest_to_our_target
    before=$(times_pinned)
    ((before > 0)) || fail "the probe missed the registrations of the logins"
    verify_in_guest --bs=16k --iodepth=16 --size=2M
    [ "$(times_pinned)" = "$before" ] || fail "pinned $before times, and then $(times_pinned)"
    holds_in_guest "([.hcas[].counters.window_binds] | add >= 256) and ($NO_PATH_HAS_FAILED)"
}

runs_1m_at_depth_32_in_8m_of_locked_memory() {
    LAUNCHER=$(with_locked_memory 8) attach_guest_to_our_target
    verify_in_guest --bs=1M --iodepth=32 --size=32M
    holds_in_guest '[.hcas[].counters.registrations_refused] | add == 0'
    holds_in_guest '[.hcas[].counters.registrations] | add < 32'
    holds_in_guest "$NO_PATH_HAS_FAILED"
}

# The limit falls behind its back, as if something else in the process had pinned memory.
waits_when_the_kernel_refuses_memory() {
    LAUNCHER=$(with_locked_memory 1024) attach_guest_to_our_target
    in_guest prlimit --pid "$(<"$WORK/attach.pid")" --memlock=$((6 << 20))
    verify_in_guest --bs=1M --iodepth=32 --size=32M
    holds_in_guest '[.hcas[].counters.registrations_refused] | add > 0'
    holds_in_guest '[.hcas[].counters.staging_waits] | add > 0'
    holds_in_guest "$NO_PATH_HAS_FAILED"
}

# The buffers of one login take more than half of it.
shrinks_a_login_that_does_not_fit() {
    LAUNCHER=$(with_locked_memory 2) attach_guest_to_our_target
    verify_in_guest --bs=256k --iodepth=8 --size=4M
    holds_in_guest '[.hcas[].counters.registrations_refused] | add > 0'
    holds_in_guest "$NO_PATH_HAS_FAILED"
}

# Soft-RoCE fails a queue pair that has to go back past a bind.
keeps_its_windows_through_loss() {
    attach_guest_to_our_target
    twinpath fault --control "$WORK/target" all loss 1%
    verify_in_guest --bs=16k --iodepth=16 --size=8M
    holds target '[.hcas[].counters.fault_dropped] | add > 10'
    holds_in_guest "$NO_PATH_HAS_FAILED"
}

add_siw0() {
    local obstacle
    obstacle=$(siw_load 2>&1) || skip "$obstacle"
    in_guest sh -ec "modprobe dummy numdummies=0
                     ip link add iwarp0 up type dummy
                     ip address add $SIW_ADDRESS/64 dev iwarp0 nodad
                     rdma link add siw0 type siw netdev iwarp0"
    defer in_guest sh -c 'rdma link delete siw0; ip link delete iwarp0'
}

# siw has no memory windows, so this also covers the pools that do without.
logs_in_to_linux_over_siw() {
    local id=00000000000000010000000000000002 path=$SIW_ADDRESS,$SIW_ADDRESS before discover
    add_siw0
    defer linux_target down
    linux_target up --lun 16M --names gid --allow $id --device siw0
    discover=(in_guest "$TWINPATH" discover --provider ibverbs --target-id "$(linux_target guid)"
        --connect-timeout 5s --path)
    refuses 'denies access.*; add initiator port ID' "${discover[@]}" $path
    refuses 'nothing listens on that port' "${discover[@]}" "$SIW_ADDRESS,[$SIW_ADDRESS]:5556"
    count_pinning
    attach_nbd_in_guest --path $path --target-id "$(linux_target guid)" --initiator-id $id
    before=$(times_pinned)
    verify_in_guest --bs=16k --iodepth=16 --size=4M
    [ "$(times_pinned)" = "$before" ] || fail "pinned $before times, and then $(times_pinned)"
    verify_in_guest --bs=1M --iodepth=8 --size=8M
    holds_in_guest '.hcas[0].counters.window_binds == 0'
    holds_in_guest "$NO_PATH_HAS_FAILED"
}

# only_dscp_26_from ADDRESS: of its connected packets in the capture, and there are some.
only_dscp_26_from() {
    local connected="ip.src == $1 && infiniband.bth.destqp != 1"
    (($(count_packets "$WORK/capture" "$connected") > 0))
    [ "$(count_packets "$WORK/capture" "$connected && ip.dsfield.dscp != 26")" = 0 ]
}

linux_target_answers_in_our_class() {
    use_linux_target
    attach --path "$PATH0" --dscp 26 --capture "$WORK/capture"
    stop attach
    only_dscp_26_from "${HOST_IPV4[0]}"
    only_dscp_26_from "${GUEST_IPV4[0]}"
}

a_kernel_device_sends_in_our_class() {
    serve --capture "$WORK/capture"
    attach_nbd_in_guest --path "${GUEST_IPV4[0]},${HOST_IPV4[0]}" --target-id "$OUR_GUID" --dscp 26
    stop_in_guest attach
    stop target
    only_dscp_26_from "${GUEST_IPV4[0]}"
}

doctor_names_the_device_that_keeps_the_port() {
    local output
    output=$(in_guest env XDG_STATE_HOME=/dev/shm "$TWINPATH" doctor --path "${HOST_IPV4[1]}") || true
    prints 'UDP port 4791 on eth1.*rxe1 \(Soft-RoCE\) keeps it.*--provider ibverbs' echo "$output"
}

# provider_tests_pass ADDRESS [GTEST_OPTION...]
provider_tests_pass() {
    local suite=$BUILD/test/verbs/ibverbs_provider_test
    [ -x "$suite" ] || skip "$suite is not built"
    GUEST_TIMEOUT=600 in_guest env "TWINPATH_VERBS_ADDRESSES=$1,$1" "$suite" "${@:2}"
}

provider_tests_pass_on_siw() {
    add_siw0
    provider_tests_pass $SIW_ADDRESS
}

always registers_nothing_for_each_io
in_full runs_1m_at_depth_32_in_8m_of_locked_memory
in_full waits_when_the_kernel_refuses_memory
in_full shrinks_a_login_that_does_not_fit
in_full keeps_its_windows_through_loss
in_full linux_target_answers_in_our_class
in_full a_kernel_device_sends_in_our_class
in_full doctor_names_the_device_that_keeps_the_port
in_full provider_tests_pass "${GUEST_IPV4[0]}"
in_full provider_tests_pass_on_siw
in_full logs_in_to_linux_over_siw
