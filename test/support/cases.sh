# shellcheck shell=bash
# Runs shell functions as named test cases:
#
#   reads_back() { [ "$(cat "$1")" = data ] || fail "$1 has changed"; }
#   run_case reads_back /some/file
#   finish_cases
#
# A case runs in a subshell and fails at its first failing command. Its output is shown only if
# it fails, or with VERBOSE=1. CASES=GLOB runs just the cases whose name and arguments match.

cases_passed=0 cases_failed=0 cases_skipped=0
cases_skip_reason=
readonly CASE_SKIPPED=77

# Inside a case.
fail() { echo "$*" >&2; exit 1; }
skip() { echo "$*" >&2; exit "$CASE_SKIPPED"; }

# defer COMMAND...: runs when the case ends, however it ends, the latest first.
defer() { case_cleanups=("${*@Q}" "${case_cleanups[@]}"); }

# wait_until SECONDS COMMAND...: repeats the command until it succeeds.
wait_until() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS <= deadline)) || { echo "gave up waiting for: $*" >&2; return 1; }
        sleep 0.05
    done
}

has_ended() { ! kill -0 "$1" 2>/dev/null; }

# signal_unless_ended SIGNAL PID: for a process that may end by itself, or from an earlier signal.
signal_unless_ended() { kill "-$1" "$2" 2>/dev/null || has_ended "$2"; }

# exits_with STATUS COMMAND...
exits_with() {
    local status=0
    "${@:2}" || status=$?
    ((status == $1)) || fail "status $status instead of $1 from: ${*:2}"
}

# Every later case is reported as skipped for this reason.
skip_remaining_cases() { cases_skip_reason=$*; }

run_case_cleanups() {
    local cleanup
    trap - ERR
    for cleanup in "${case_cleanups[@]}"; do eval "$cleanup" || true; done
}

run_case_body() (
    [ -z "$cases_skip_reason" ] || skip "$cases_skip_reason"
    case_cleanups=()
    trap run_case_cleanups EXIT
    trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR
    set -eEo pipefail
    "$@"
)

# run_case FUNCTION [ARGUMENT...]. Never call it from `if`, `&&` or `||`: bash would then ignore
# failing commands inside the case.
run_case() {
    # shellcheck disable=SC2053  # CASES is a pattern
    [[ $* == ${CASES:-*} ]] || return 0
    local - log status started=$SECONDS
    set +e
    log=$(mktemp)
    (run_case_body "$@") >"$log" 2>&1 </dev/null
    status=$?
    if ((status == 0)); then
        echo "ok    $* ($((SECONDS - started)) s)"
        cases_passed=$((cases_passed + 1))
        [ -z "${VERBOSE:-}" ] || sed 's/^/      /' "$log"
    elif ((status == CASE_SKIPPED)); then
        echo "skip  $*: $(tail -n 1 "$log")"
        cases_skipped=$((cases_skipped + 1))
    else
        echo "FAIL  $* ($((SECONDS - started)) s)"
        cases_failed=$((cases_failed + 1))
        sed 's/^/      /' "$log"
    fi
    rm -f "$log"
}

# Prints the totals and exits: 1 if a case failed, 77 if none ran, else 0.
finish_cases() {
    echo "$cases_passed passed, $cases_failed failed, $cases_skipped skipped"
    ((cases_failed == 0)) || exit 1
    ((cases_passed > 0)) || exit "$CASE_SKIPPED"
    exit 0
}
