# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and lab's shell expands quotes
# Help, exit statuses, and what a user is told when something is wrong.

every_command_has_help_with_an_example() {
    local commands command
    commands=$(twinpath --help | awk '/^  [a-z]/ { print $1 }')
    [[ $commands == *attach* ]]
    for command in $commands; do
        [[ $(twinpath "$command" --help) == ?*.*"Usage: twinpath $command "*Options:*Example:*"twinpath $command"* ]]
        grep -qE "^\\|.*\`$command\\b" "$here/../../docs/commands.md" || fail "docs/commands.md lacks $command"
    done
}
run_case every_command_has_help_with_an_example

wrong_usage_is_named() {
    prepare
    refuses 2 "not a command" twinpath frobnicate
    refuses 2 "\\x1b[2J" twinpath $'\e[2J'
    refuses 2 "did you mean 'status'?" twinpath stauts
    refuses 2 "--colour" twinpath lab --colour
    refuses 2 "did you mean '--policy'?" twinpath lab --polcy failover
    refuses 2 "unexpected argument" twinpath lab disk.img
    refuses 2 "--path-timeout" twinpath lab --path-timeout 50
    refuses 2 "round-robin" twinpath lab --policy fastest
    refuses 2 "1 to 1024" twinpath lab --queue-depth -1
    refuses 2 "--mtu" twinpath lab --mtu 1500
    refuses 2 "twice" twinpath lab --fence none --fence reset
    refuses 2 "--lun" twinpath lab --lun mem:lots
    refuses 2 "--mount" twinpath lab --mkfs ext4
    refuses 2 "--listen" twinpath target --lun mem:1M
    refuses 2 "address" twinpath attach --path 127.0.0.1, --nbd nbd
    refuses 2 "IPv4 and an IPv6" twinpath attach --path 127.0.0.1,::1 --nbd nbd
    refuses 2 "--nbd" twinpath attach "${both_paths[@]}"
}
run_case wrong_usage_is_named

a_missing_file_is_created_only_with_a_size() {
    prepare
    refuses 1 "--size" twinpath lab --lun disk.img --run true
    [ ! -e disk.img ]
    twinpath lab --lun disk.img --size 8M --run true
    [ "$(stat -c %s disk.img)" = $((8 << 20)) ]
}
run_case a_missing_file_is_created_only_with_a_size

what_is_in_use_is_refused() {
    prepare
    start_target --lun disk.img --size 8M
    refuses 1 "$net.21" twinpath target --listen "$net.21" --lun mem:1M
    refuses 1 "disk.img" twinpath target --listen "$net.23" --lun disk.img
    refuses 1 "target.control" twinpath target --listen "$net.23" --lun mem:1M --control target.control
}
run_case what_is_in_use_is_refused

# $1 is the system call that is refused, and $2 how.
epoll_stands_in_for_io_uring() {
    prepare
    strace -o /dev/null true || skip "strace cannot trace here"
    local refusing=(env -u TWINPATH_IO strace -f -o /dev/null --seccomp-bpf -e "trace=$1" -e "inject=$1:error=$2")
    "${refusing[@]}" twinpath lab --lun disk.img --size 8M --run '
        twinpath check --overwrite --duration 100ms && twinpath status >status.txt &&
        twinpath status --json --control "$TWINPATH_TARGET_CONTROL" >target.json'
    grep -x 'I/O runs on epoll' status.txt
    json_is '.io_backend == "epoll"' target.json
    refuses 1 "unset TWINPATH_IO" "${refusing[@]}" env TWINPATH_IO=io_uring twinpath lab --run true
}
run_case epoll_stands_in_for_io_uring io_uring_setup EPERM
run_case epoll_stands_in_for_io_uring io_uring_setup EINVAL
run_case epoll_stands_in_for_io_uring io_uring_enter EPERM
run_case epoll_stands_in_for_io_uring io_uring_register ENOSYS

the_back_end_can_be_chosen() {
    prepare
    refuses 2 "set it to auto, io_uring or epoll" env TWINPATH_IO=kqueue twinpath lab --run true
    TWINPATH_IO=epoll twinpath lab --run 'twinpath status --json' | json_is '.io_backend == "epoll"'
    TWINPATH_IO=io_uring twinpath doctor >/dev/null || skip "io_uring is refused here"
    TWINPATH_IO='' twinpath lab --run 'twinpath status --json' | json_is '.io_backend == "io_uring"'
}
run_case the_back_end_can_be_chosen

missing_fuse_is_explained() {
    need_mounting
    prepare
    refuses 1 "/dev/fuse" unshare --mount sh -c 'mount -t tmpfs none /dev && twinpath lab --block --run true'
}
run_case missing_fuse_is_explained

each_failed_login_has_its_own_message() {
    prepare
    start_target --lun mem:8M --allow "$net.11" --max-channels-per-peer 1
    local attach=(twinpath attach --nbd nbd2 --state-dir state)
    refuses 1 "nothing listens on that port" "${attach[@]}" --path "$net.11,$net.21:5556"
    refuses 1 "correct --target-id" "${attach[@]}" --path "$net.11,$net.21" --target-id 0123456789abcdef
    refuses 1 "denies access" "${attach[@]}" --path "$net.12,$net.21"
    refuses 1 "nothing answers at" "${attach[@]}" --path "$net.11,$net.29" --connect-timeout 1500ms
    start_attach --path "$net.11,$net.21" --path "$net.11,$net.22"
    await_status '[.disks[0].paths[].reason] | any(contains("out of resources"))'
}
run_case each_failed_login_has_its_own_message

run_passes_on_output_and_status() {
    prepare
    local output status=0
    output=$(twinpath lab --run 'nbdinfo --size "$TWINPATH_NBD"; echo "$TWINPATH_TARGET_PID" >pid; exit 7') ||
        status=$?
    [ "$status $output" = "7 $((1 << 30))" ]
    has_ended "$(cat pid)"
}
run_case run_passes_on_output_and_status

the_only_running_instance_is_found() {
    prepare
    unset TWINPATH_CONTROL
    export XDG_RUNTIME_DIR=$work
    refuses 1 "missing.control" twinpath status --control missing.control
    without_privilege twinpath lab --run 'env -u TWINPATH_CONTROL twinpath status' >status.txt
    grep healthy status.txt
}
run_case the_only_running_instance_is_found

a_command_finds_the_only_instance_that_takes_it() {
    prepare
    unset TWINPATH_CONTROL
    export XDG_RUNTIME_DIR=$work
    without_privilege timeout 60 bash -ec '
        mkfifo ready
        twinpath target --listen "$1" --lun mem:8M >ready &
        trap "kill $!" EXIT
        read -r <ready
        twinpath attach --path "$2,$1" --nbd nbd --state-dir state --run "unset TWINPATH_CONTROL
            twinpath lun add 1 mem:1M && twinpath policy failover && twinpath status 2>&1 | grep several"
    ' - "$net.21" "$net.11"
}
run_case a_command_finds_the_only_instance_that_takes_it

discover_lists_controllers_and_luns() {
    prepare
    start_target --lun mem:8M --lun mem:3T,block-size=4096,read-only --guid 0123456789abcdef
    twinpath discover "${both_paths[@]}" --json | json_is '
        ([.controllers[].ioc_guid] == ["0123456789abcdef", "0123456789abcdef"]) and
        ([.controllers[].location] | unique | length == 2) and
        ([.disks[] | [.lun, .size, .block_size]] == [[0, 8388608, 512], [1, 3298534883328, 4096]])'
    twinpath discover "${both_paths[@]}" | grep '3 TiB'
}
run_case discover_lists_controllers_and_luns

hca_tests_run_between_two_processes() {
    prepare
    local test
    for test in rping latency bandwidth; do
        serve server twinpath hca "$test" --address "$net.21"
        twinpath hca "$test" --address "$net.11" --connect "$net.21" --count 20 >report.txt
        wait "$served"
        grep -w 20 report.txt
    done
    twinpath hca --address "$net.11" | grep -E 'port_state +active'
}
run_case hca_tests_run_between_two_processes

the_manuals_verbs_example_runs() {
    [ "$(timeout 20 "$build/test/verbs/verbs_manual_example")" = "hello, RDMA" ]
}
run_case the_manuals_verbs_example_runs
