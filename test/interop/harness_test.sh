#!/bin/bash
# Checks the harness with Linux alone, so that a failure elsewhere can be laid at Twinpath's door.
# shellcheck disable=SC2317  # cases are called by name
set -u
# shellcheck source=test/interop/lib/guest.sh
source "$(dirname "$0")/lib/guest.sh"

passes_on_output_and_status() {
    local status=0
    [ "$(in_guest printf '%s|' "two words" "it's")" = "two words|it's|" ]
    in_guest sh -c 'exit 3' || status=$?
    ((status == 3))
}

ends_a_command_that_takes_too_long() {
    local status=0
    GUEST_TIMEOUT=1 in_guest sleep 60 || status=$?
    ((status == 124))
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

# log_in DESTINATION: the guest's own initiator, through rxe0.
log_in() {
    local guid
    guid=$(linux_target guid)
    in_guest modprobe -a ib_srp sd_mod
    in_guest sh -c "echo 'id_ext=$guid,ioc_guid=$guid,dest=$1' \
        >/sys/class/infiniband_srp/srp-rxe0-1/add_target"
}

log_out() {
    # shellcheck disable=SC2016  # expanded in the guest
    in_guest sh -c 'for port in /sys/class/srp_remote_ports/*; do echo 1 >"$port/delete"; done'
    wait_until 30 has_disks ""
}

has_disks() {
    [ "$(in_guest lsblk --scsi --noheadings --output LOG-SEC | sort -n | xargs)" = "$1" ]
}

target_keeps_its_data_across_a_restart() {
    defer linux_target erase
    linux_target up --lun 8M --lun 8M:4096
    in_guest sh -c 'echo kept | dd of=/dev/shm/lun1 conv=notrunc'
    linux_target down
    linux_target up --lun 8M --lun 8M:4096
    log_in "${GUEST_IPV4[0]}:5555"
    defer log_out
    wait_until 30 has_disks "512 4096"
    in_guest sh -c 'head -qc 4 /dev/sd?' | grep -a kept
}

gid_named_target_admits_only_listed_initiators() {
    local gid
    defer linux_target erase
    linux_target up --names gid --allow 0123456789abcdef0123456789abcdef
    if log_in "${GUEST_IPV4[0]}:5555"; then fail "an unlisted initiator got in"; fi
    gid=$(in_guest cat /sys/class/infiniband/rxe0/ports/1/gids/0 | tr -d :)
    linux_target up --names gid --allow "0000000000000000${gid:16}"
    log_in "${GUEST_IPV4[0]}:5555"
    defer log_out
    wait_until 30 has_disks 512
}

guest_start_or_skip
run_case passes_on_output_and_status
run_case ends_a_command_that_takes_too_long
run_case cuts_one_link_and_mends_it 0
run_case cuts_one_link_and_mends_it 1
run_case target_keeps_its_data_across_a_restart
run_case gid_named_target_admits_only_listed_initiators
finish_cases
