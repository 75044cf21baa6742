# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # run and support.sh set the variables; awk expands its own
# Runs the examples of README.md and docs/. A page's ```sh blocks run in order in one shell, in a
# scratch directory with network, mount and PID namespaces of its own, and with a directory there
# in place of /mnt. The opening fence may say:
#
#   ```sh root           it needs root, FUSE and loop devices, and is left out without them
#   ```sh fails: TEXT    it must end with status 1, having printed that
#   ```sh skip: REASON   it cannot run here, so only its syntax is checked
#
# A page fails with any command: in a pipe, in the background, or inside --run '...'.

checkout=$(realpath "$here/../..")

# examples_of PAGE KINDS: prints the blocks of these kinds (a pattern of plain, root, fails and skip),
# with a wait for the ready line after each serving command that goes to the background.
examples_of() {
    awk -v kinds="^($2)\$" '
        /^ *```/ && in_block {
            in_block = 0
            if (kind == "fails" && kind ~ kinds) printf ") 2>&1 | tee failure; expect_failure \"%s\"\n", text
            next
        }
        /^ *```/ {
            in_block = 1
            kind = $1 != "```sh" ? "other" : NF == 1 ? "plain" : $2 ~ /^(skip|fails):$/ ? substr($2, 1, length($2) - 1) : $2
            if (kind !~ /^(other|plain|root|skip|fails)$/ || (kind ~ /skip|fails/ && NF < 3)) {
                print FILENAME ":" NR ": write ```sh, ```sh root, ```sh fails: TEXT or ```sh skip: REASON" >"/dev/stderr"
                exit 1
            }
            text = substr($0, index($0, ":") + 2)
            if (kind == "fails" && kind ~ kinds) print "set +e; (set -e"
            next
        }
        in_block && kind ~ kinds {
            command = command $0 "\n"
            if (/\\$/) next
            serves = command ~ /^(sudo )?(build\/)?twinpath (target|attach|lab|hca|metrics) / && /& *(#.*)?$/
            sub(/^sudo /, "", command)
            printf serves ? "count_ready\n%sawait_ready\n" : "%s", command
            command = ""
        }' "$1"
}

# What comes before a page's examples. All output goes to the file "output".
example_preamble() {
    cat <<'EOF'
set -eo pipefail
ip link set lo up
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/state
[ ! -d /var/lib/twinpath ] || mount --bind /run/state /var/lib/twinpath
sudo() { "$@"; }
count_ready() { ready_before=$(grep -c ^ready "$EXAMPLE_OUTPUT") || true; }
await_ready() {
    until (($(grep -c ^ready "$EXAMPLE_OUTPUT" || true) > ready_before)); do kill -0 "$!" && sleep 0.02 || exit; done
}
expect_failure() {
    local status=$?
    set -e
    ((status == 1)) && grep -qF "$1" failure || { echo "it did not fail with: $1"; exit 1; }
}
background=()
trap '[[ " ${background[*]} " == *" $! "* ]] || background+=($!)' DEBUG
trap 'echo "status $? from: $BASH_COMMAND"' ERR
# The latest first, so that an attach stops before its target.
trap 'trap - ERR; for job in $(jobs -p | tac); do kill "$job" 2>/dev/null && wait "$job" || true; done' EXIT
EOF
}

# What comes after them: each background command must have succeeded, or still be running.
example_ending() {
    cat <<'EOF'
trap - DEBUG
for ((index = ${#background[@]} - 1; index >= 0; --index)); do
    status=0 stopped=0
    if kill "${background[index]}" 2>/dev/null; then stopped=143; fi
    wait "${background[index]}" || status=$?
    ((status == 0 || status == stopped)) || { echo "status $status from background command $((index + 1))"; exit 1; }
done
EOF
}

# prepare_examples PAGE: writes the script that run_examples runs.
prepare_examples() {
    local kinds='plain|fails' name
    isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
    examples_of "$1" 'plain|fails|root|skip' | bash -n
    if ((EUID != 0)); then
        isolate+=(--map-root-user)
    elif [[ -c /dev/fuse && -c /dev/loop-control ]]; then
        kinds+='|root'
    fi
    examples_of "$1" "$kinds" | sed -E "s#/mnt\b#$work/mnt#g; s/--run '/&set -e; /" >examples
    if grep -q libtwinpath-fio.so examples && [ ! -e "$build/libtwinpath-fio.so" ]; then
        skip "the fio engine is not built"
    fi
    [ -s examples ] || skip "none of its examples can run here; their syntax is right"
    "${isolate[@]}" true || skip "it needs namespaces of its own"
    mkdir -p scratch mnt
    ln -sfn "$build" scratch/build
    for name in tools test docs; do ln -sfn "$checkout/$name" "scratch/$name"; done
    cat <(example_preamble) examples <(example_ending) >script
}

run_examples() {
    local status=0
    : >output
    env -C scratch -u TWINPATH_CONTROL -u NOTIFY_SOCKET XDG_STATE_HOME=/run/state EXAMPLE_OUTPUT="$work/output" \
        timeout --signal=KILL 180 "${isolate[@]}" bash ../script >>output 2>&1 || status=$?
    cat output
    return "$status"
}

the_examples_run() {
    prepare
    prepare_examples "$checkout/$1"
    run_examples
}

for page in "$checkout"/README.md "$checkout"/docs/*.md; do
    grep -qE '^ *```sh( |$)' "$page" || continue
    [[ $page != */ci.md ]] || continue  # a case runs it without privilege
    run_case the_examples_run "${page#"$checkout"/}"
done

# block_gives STATUS KIND LINE...
block_gives() {
    printf '%s\n' '```'"$2" "${@:3}" '```' >page.md
    prepare_examples page.md
    exits_with "$1" run_examples
}

a_broken_example_is_noticed() {
    prepare
    block_gives 0 sh 'sleep 60 &' "twinpath lab --lun mem:1M --run 'true; true'"
    block_gives 1 sh false true
    block_gives 1 sh 'false | cat'
    block_gives 1 sh 'false &' 'while kill -0 $!; do sleep 0.01; done'
    block_gives 1 sh 'twinpath target --listen 127.0.0.12 --lun mem:1M &' 'kill -KILL $!'
    block_gives 1 sh "twinpath lab --lun mem:1M --run 'false; true'"
    block_gives 0 'sh fails: on purpose' 'echo on purpose; false'
    block_gives 1 'sh fails: on purpose' 'echo on purpose'
    block_gives 1 'sh fails: on purpose' 'echo by accident; false'
}
run_case a_broken_example_is_noticed

# As it is printed, without the "set -e" that the runner adds.
the_readmes_fio_notices_a_lost_overwrite() {
    prepare
    mkdir build
    make_losing_twinpath build/twinpath
    examples_of "$checkout/README.md" plain | sed -n "1,/twinpath status'/p" >example
    exits_with 1 bash example 2>errors
    grep 'verify: bad header numberio' errors
}
run_case the_readmes_fio_notices_a_lost_overwrite
