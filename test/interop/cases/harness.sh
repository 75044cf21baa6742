# shellcheck shell=bash
# Checks the harness with Linux alone, so that a failure elsewhere can be laid at Twinpath's door.

passes_on_output_and_status() {
    [ "$(in_guest printf '%s|' "two words" "it's")" = "two words|it's|" ]
    exits_with 3 in_guest sh -c 'exit 3'
}

ends_a_command_that_takes_too_long() {
    GUEST_TIMEOUT=1 exits_with 124 in_guest sleep 60
}

# Nothing listens on the port, so a refusal is an answer.
guest_answers() {
    [[ $(LC_ALL=C in_host timeout 1 bash -c ": </dev/tcp/$1/9" 2>&1) == *refused* ]]
}

cuts_one_link_and_mends_it() {
    local cut=$1 other=$((1 - $1))
    defer mend_link "$cut"
    wait_until 10 guest_answers "${GUEST_IPV6[cut]}"
    cut_link "$cut"
    if guest_answers "${GUEST_IPV4[cut]}" || guest_answers "${GUEST_IPV6[cut]}"; then
        fail "link $cut still carries packets"
    fi
    wait_until 10 guest_answers "${GUEST_IPV4[other]}"
    mend_link "$cut"
    wait_until 10 guest_answers "${GUEST_IPV4[cut]}"
}

linux_talks_to_itself() {
    local disk
    use_linux_target
    defer linux_initiator logout
    disk=$(linux_initiator login 0 "$(linux_target guid)" "dest=${GUEST_IPV4[0]}:5555")
    random_file "$WORK/data" 64K
    in_guest dd "if=$WORK/data" "of=$disk" bs=64K oflag=direct
    in_guest cmp -n 64K "$WORK/data" /dev/shm/lun0
}

load_notices_lost_writes() {
    touch "$WORK/stop"
    refuses 'verify failed' "$INTEROP_DIR/lib/verified-load" "$WORK/stop" --filename=/dev/zero
}

in_full passes_on_output_and_status
in_full ends_a_command_that_takes_too_long
in_full cuts_one_link_and_mends_it 0
in_full cuts_one_link_and_mends_it 1
in_full linux_talks_to_itself
in_full load_notices_lost_writes
