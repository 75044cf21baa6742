# shellcheck shell=bash
# shellcheck disable=SC2154  # run and support.sh set the variables
# Starting beside what others hold, and before the network is complete.

a_living_holder_is_named() {
    start_both
    refuses 1 "UDP port 4791 of $net.21 is in use by process $target_pid (twinpath)" \
        twinpath target --listen "$net.21" --lun mem:1M
    refuses 1 "in use by process $target_pid (twinpath)" twinpath discover --path "$net.22,$net.21"
    refuses 1 "in use by process $target_pid (twinpath)" twinpath path add "$net.22,$net.21"
    refuses 1 "in use by process $target_pid (twinpath)" \
        twinpath target --listen "$net.23" --lun mem:1M --control target.control
    twinpath doctor --path "$net.22,$net.21" >findings || true
    grep "in use by process $target_pid" findings
    serve metrics twinpath metrics --listen "$net.30"
    refuses 1 "$net.30:9791 is in use by process $served (twinpath)" twinpath metrics --listen "$net.30"
    serve shm twinpath target --link shm --listen "$net.21" --lun mem:1M --control shm.control
    refuses 1 "in use by process $served (twinpath)" twinpath target --link shm --listen "$net.21" --lun mem:1M
}
run_case a_living_holder_is_named

discover_and_doctor_ask_the_attach_that_has_the_address() {
    prepare
    start_target --lun mem:1M "$@"
    serve other twinpath target --listen "$net.23" --lun mem:2M,number=4 --control other.control "$@"
    local mixed=(--path "$net.13,$net.21" --path "$net.12,$net.23" "${both_paths[@]}" "$@") alone ids
    local summary='[(.hcas[] | [.name, .address]), ([.controllers[].location] | sort),
        ([.disks[] | [.wwid, .lun, .size, ([.paths[].id] | sort)]] | sort)]'
    alone=$(twinpath discover --json "${mixed[@]}" | jq -c "$summary")
    ids=$(twinpath discover --print-ids "${mixed[@]}")
    start_attach "${both_paths[@]}" "$@"
    await_status '.disks[0].state == "healthy"'

    [ "$(twinpath discover --json "${mixed[@]}" | jq -c "$summary")" = "$alone" ]
    [ "$(twinpath discover --print-ids "${mixed[@]}")" = "$ids" ]
    twinpath doctor --json "${mixed[@]}" >doctor.json
    json_is "[.checks[] | select(.result == \"ok\" and (.detail | contains(\"process $attach_pid\")))] | length == 3" doctor.json
    refuses 1 "path $net.11,$net.24:5555" twinpath discover --path "$net.11,$net.24" --connect-timeout 100ms "$@"
    expect_status '(.disks | length) == 1 and all(.disks[0].paths[]; .logins == 1)'
    twinpath path fail hca0
    twinpath doctor "${both_paths[@]}" "$@" >findings && fail "a disabled path passed"
    grep 'taken out of service' findings
    twinpath discover --json "${both_paths[@]}" "$@" | json_is '[.disks[].paths[].hca] == ["hca1"]'
}
run_case discover_and_doctor_ask_the_attach_that_has_the_address
run_case discover_and_doctor_ask_the_attach_that_has_the_address --link shm

a_port_that_outlasts_its_process_is_waited_for() {
    need_root
    prepare
    local blind=(unshare --pid --fork --kill-child --mount-proc)
    "${blind[@]}" true || skip "it needs PID namespaces"
    # A holder that cannot be seen is like the io_uring of a process that has gone.
    serve holder timeout 1 twinpath target --listen "$net.21" --lun mem:1M --control holder.control
    "${blind[@]}" twinpath hca --address "$net.21"
    start_target --lun mem:1M
    refuses 1 "a process that this one cannot see" "${blind[@]}" twinpath hca --address "$net.21"
}
run_case a_port_that_outlasts_its_process_is_waited_for

a_restart_need_not_wait_for_the_kill() {
    local link
    prepare
    for link in roce shm; do
        start_target --lun mem:64M --link "$link"
        start_attach "${both_paths[@]}" --link "$link"
        for _ in 1 2 3; do
            kill -KILL "$target_pid" "$attach_pid"
            start_target --lun mem:64M --link "$link"
            start_attach "${both_paths[@]}" --link "$link"
        done
        end_process "$attach_pid"
        end_process "$target_pid"
    done
}
run_case a_restart_need_not_wait_for_the_kill

late_addresses_join_under_their_own_names() {
    prepare
    make_namespace
    serve_inside target --listen 10.9.1.2 --listen fd09::2 --listen "$net.21" --lun mem:8M
    serve_inside attach --path 10.9.1.1,10.9.1.2 --path fd09::1,fd09::2 --path "$net.11,$net.21" --nbd nbd --threads 2
    grep "10.9.1.2 is not an address of this host yet, so hca0 is down" target.log
    grep "fd09::1 is not an address of this host yet, so hca1 is down" attach.log
    expect_status '[.disks[0].paths[] | select(.state == "active").hca] | unique == ["hca2"]'
    disk_io -c 'write -P 7 0 1M'
    local address
    for address in 10.9.1.1 10.9.1.2 fd09::1 fd09::2; do
        "${inside[@]}" ip address add "$address" dev lo
    done
    await_status '[.disks[0].paths[].state] == [range(6) | "active"]'
    twinpath path fail hca2
    disk_io -c 'read -P 7 0 1M'
    wait_until 5 grep "10.9.1.2 has come" target.log
}
run_case late_addresses_join_under_their_own_names

a_path_without_its_address_may_hide_the_default_disk() {
    prepare
    make_namespace
    serve_inside target --listen "$net.21" --lun mem:8M
    refuses 1 "path hca0/10.9.1.2:5555 does not answer" "${inside[@]}" twinpath attach --path 10.9.1.1,10.9.1.2 \
        --path "$net.11,$net.21" --nbd nbd --state-dir state --connect-timeout 1s --run true
}
run_case a_path_without_its_address_may_hide_the_default_disk

addresses_that_cannot_serve_are_refused() {
    prepare
    make_namespace
    local target=("${inside[@]}" twinpath target --lun mem:1M) address
    refuses 1 "10.9.1.2 is not an address of this host" "${target[@]}" --listen 10.9.1.2
    refuses 1 "is not an address of this host" "${inside[@]}" twinpath attach --path 10.9.1.1,10.9.1.2 --nbd nbd \
        --state-dir state
    for address in 127.255.255.255 255.255.255.255 0.1.2.3 fe80::1; do
        refuses 1 "$address is not" "${target[@]}" --listen "$net.21" --listen "$address"
    done
    refuses 2 multicast "${target[@]}" --listen "$net.21" --listen 224.0.0.1
    refuses 2 wildcard "${target[@]}" --listen "$net.21" --listen 0.0.0.0
}
run_case addresses_that_cannot_serve_are_refused

the_targets_address_is_enough() {
    prepare
    start_target --lun mem:8M
    twinpath discover --path "$net.21:5555"
    twinpath doctor --path "$net.21" >findings || true
    grep "logged in" findings
    printf '[target one]\npath = %s\npriority = 1\n' "$net.21" >attach.conf
    start_attach --config attach.conf
    twinpath path add "$net.22,weight=2"
    await_status '[.disks[0].paths[] | select(.logins == 1).hca] == ["hca0", "hca1"]'
    twinpath path remove "$net.21"
    disk_io -c 'write 0 4k'
    expect_status '[.disks[0].paths[].hca] == ["hca1"]'
}
run_case the_targets_address_is_enough

# Leaves $inside as the initiator's host, with a target on another at 10.9.1.2 and 10.9.2.2. Of the
# initiator's addresses only 10.9.2.1 is there.
start_far_target() {
    make_namespace
    local target_side=("${inside[@]}") number
    for number in 1 2; do
        "${target_side[@]}" ip link add "far$number" type veth peer name "near$number"
        "${target_side[@]}" ip address add "10.9.$number.2/24" dev "far$number"
        "${target_side[@]}" ip link set "far$number" up
    done
    serve_inside target --listen 10.9.1.2 --listen 10.9.2.2 --lun mem:8M --allow any
    make_namespace
    for number in 1 2; do
        "${target_side[@]}" ip link set "near$number" netns "$served"
        "${inside[@]}" ip link set "near$number" up
    done
    "${inside[@]}" ip address add 10.9.2.1/24 dev near2
}

a_path_waits_for_its_route() {
    prepare
    start_far_target
    refuses 1 "no route to 10.9.1.2" "${inside[@]}" twinpath attach --path 10.9.1.2 --nbd nbd --state-dir state
    serve_inside attach --path 10.9.1.2 --path 10.9.2.2 --nbd nbd
    expect_status '[.disks[0].paths[] | [.hca, .state]] == [["hca0", "connecting"], ["hca1", "active"]]'
    "${inside[@]}" ip address add 10.9.1.1/24 dev near1
    await_status '[.disks[0].paths[] | [.id, .state]] == [["hca0/10.9.1.2:5555", "active"], ["hca1/10.9.2.2:5555", "active"]]'
    # With all routes there, the key is still made from the path that it was made from before.
    end_process "$served"
    serve_inside attach --path 10.9.1.2 --path 10.9.2.2 --nbd nbd
    json_is '.local == "10.9.2.1"' state/*.claimant
}
run_case a_path_waits_for_its_route

a_path_leaves_a_default_route_that_leads_nowhere() {
    prepare
    start_far_target
    "${inside[@]}" ip route add default via 10.9.2.99
    serve_inside attach --path 10.9.2.2 --path 10.9.1.2 --nbd nbd
    "${inside[@]}" ip address add 10.9.1.1/24 dev near1
    await_status '[.disks[0].paths[] | [.hca, .state]] == [["hca0", "active"], ["hca1", "active"]]'
}
run_case a_path_leaves_a_default_route_that_leads_nowhere

fio_jobs_need_only_the_targets_addresses() {
    start_engine_target roce
    engine=("${engine[@]/#--paths=*/--paths=$net.21 $net.22}")
    engine_fio --rw=randread --size=1M --numjobs=2
    engine_fio --rw=randread --size=1M --numjobs=2 --thread
}
run_case fio_jobs_need_only_the_targets_addresses
