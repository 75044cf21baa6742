#!/bin/bash
# Runs the verbs conformance suite on the ibverbs provider, over the guest's Soft-RoCE.
#
#   verbs_conformance_test.sh PATH/TO/verbs_conformance_test
# shellcheck disable=SC2317  # cases are called by name
set -u
# shellcheck source=test/interop/lib/guest.sh
source "$(dirname "$0")/lib/guest.sh"
suite=$(realpath -e "${1:?give the path of verbs_conformance_test}") || exit

# Soft-RoCE connects two ends on one machine only if they are on one device.
conforms_at() {
    GUEST_TIMEOUT=600 in_guest env "TWINPATH_VERBS_ADDRESSES=$1,$1" "$suite" --gtest_brief=1
}

guest_start_or_skip
run_case conforms_at "${GUEST_IPV4[0]}"
run_case conforms_at "${GUEST_IPV6[1]}"
finish_cases
