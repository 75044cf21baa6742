# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # run and support.sh set the variables; awk expands its own
# Runs the examples of README.md and docs/. A page's ```sh blocks run in order in one shell, in a
# scratch directory with network, mount and PID namespaces of its own, and with a directory there
# in place of /mnt. The opening fence may say:
#
#   ```sh root           it needs root, FUSE and loop devices, and is left out without them
#   ```sh skip: REASON   it cannot run here, so only its syntax is checked

# examples_of PAGE KINDS: prints the blocks of these kinds (a pattern of plain, root and skip), with
# a wait for the ready line after each serving command that goes to the background.
examples_of() {
    awk -v kinds="^($2)\$" '
        /^ *```/ && in_block { in_block = 0; next }
        /^ *```/ {
            in_block = 1
            kind = $1 != "```sh" ? "other" : NF == 1 ? "plain" : $2 == "skip:" && NF > 2 ? "skip" : $2
            if (kind !~ /^(other|plain|root|skip)$/ || (kind == "skip" && NF < 3)) {
                print FILENAME ":" NR ": write ```sh, ```sh root or ```sh skip: REASON" >"/dev/stderr"
                exit 1
            }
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
set -e
ip link set lo up
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/state
[ ! -d /var/lib/twinpath ] || mount --bind /run/state /var/lib/twinpath
sudo() { "$@"; }
count_ready() { ready_before=$(grep -c ^ready "$EXAMPLE_OUTPUT") || true; }
await_ready() {
    until (($(grep -c ^ready "$EXAMPLE_OUTPUT" || true) > ready_before)); do kill -0 "$!" && sleep 0.02 || exit; done
}
trap 'echo "status $? from: $BASH_COMMAND"' ERR
# The latest first, so that an attach stops before its target.
trap 'trap - ERR; for job in $(jobs -p | tac); do kill "$job" 2>/dev/null && wait "$job" || true; done' EXIT
EOF
}

the_examples_run() {
    local checkout kinds=plain isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc) name
    checkout=$(realpath "$here/../..")
    prepare
    examples_of "$checkout/$1" 'plain|root|skip' | bash -n
    if ((EUID != 0)); then
        isolate+=(--map-root-user)
    elif [[ -c /dev/fuse && -c /dev/loop-control ]]; then
        kinds+='|root'
    fi
    examples_of "$checkout/$1" "$kinds" | sed -E "s#/mnt\b#$work/mnt#g" >examples
    if grep -q libtwinpath-fio.so examples && [ ! -e "$build/libtwinpath-fio.so" ]; then
        skip "the fio engine is not built"
    fi
    [ -s examples ] || skip "none of its examples can run here; their syntax is right"
    "${isolate[@]}" true || skip "it needs namespaces of its own"
    mkdir scratch mnt
    ln -s "$build" scratch/build
    for name in tools test docs; do ln -s "$checkout/$name" scratch/; done
    cat <(example_preamble) examples >script
    defer cat "$work/output"
    cd scratch || exit
    env -u TWINPATH_CONTROL -u NOTIFY_SOCKET XDG_STATE_HOME=/run/state EXAMPLE_OUTPUT="$work/output" \
        timeout --signal=KILL 90 "${isolate[@]}" bash ../script >>../output 2>&1
}

for page in "$here"/../../README.md "$here"/../../docs/*.md; do
    grep -qE '^ *```sh( |$)' "$page" || continue
    run_case the_examples_run "${page#"$here"/../../}"
done
