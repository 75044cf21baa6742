# shellcheck shell=bash
# shellcheck disable=SC2154  # run and support.sh set the variables
# What an idle attach learns of the target's LUNs.

an_idle_attach_follows_the_luns() {
    prepare
    start_target --lun disk.img --size 8M
    start_attach "${both_paths[@]}"
    on_target lun resize 0 16M
    await_status '.disks[0].size == 16777216'
    on_target lun remove 0
    await_status '.disks[0].state == "queueing"'
    on_target lun add 0 "$work/disk.img"
    await_status '.disks[0].state == "healthy"'
    on_target lun add 7 mem:1M
    await_status '[.disks[].lun] | sort == [0, 7]'
}
run_case an_idle_attach_follows_the_luns

expect_luns() {
    local luns
    luns=$(on_target status --json | jq -c '[.luns[] | [.lun, .size / 1048576]]')
    [ "$luns" = "$1" ] || fail "the LUNs are $luns, not $1"
}

restart_target_with() {
    kill -KILL "$target_pid"
    start_target "$@"
}

a_lun_may_have_any_number() {
    prepare
    printf '[lun mem:1M]\n[lun mem:2M]\nnumber = 0\n[lun mem:3M]\n[lun mem:4M]\nnumber = 300\n' >target.conf
    start_target --config target.conf
    expect_luns '[[0,2],[1,1],[2,3],[300,4]]'
    refuses 2 "two LUNs have the number 3" twinpath target --listen "$net.23" --lun mem:1M,number=3 --lun mem:1M,number=3
    refuses 2 "less than one block" twinpath lun add 5 "$work/small.img,size=100" --control target.control
    [ ! -e small.img ]
    refuses 2 "two numbers" twinpath lun add 5 mem:1M,number=6 --control target.control
    # The checker may destroy only memory, whatever its place.
    twinpath lab --lun mem:8M,number=1 --lun disk.img,size=8M,number=0 --run '! twinpath check --duration 100ms'
}
run_case a_lun_may_have_any_number

a_lun_is_only_for_the_hosts_that_it_allows() {
    prepare
    printf '%s\n' "[lun mem:1M,allow=$net.13]" "[lun mem:2M]" "allow = $net.11" "allow = $net.12" "[lun mem:3M]" >target.conf
    refuses 2 "for some hosts only" twinpath target --listen "$net.21" --config target.conf --lun mem:2M
    local given=(--config target.conf --allow any)
    start_target "${given[@]}"
    on_target lun add 3 "mem:4M,allow=$(twinpath discover --print-ids --path "$net.13,$net.21")"
    restart_target_with "${given[@]}"
    on_target status | grep "LUN 1 is only for $net.11, $net.12"
    twinpath discover --json "${both_paths[@]}" | json_is '[.disks[].lun] == [1, 2]'
    twinpath discover --json --path "$net.13,$net.21" | json_is '[.disks[].lun] == [0, 2, 3]'
}
run_case a_lun_is_only_for_the_hosts_that_it_allows

changes_of_luns_outlast_a_kill() {
    prepare
    local given=(--lun "a.img,size=1M" --lun mem:2M --lun "b.img,size=3M")
    start_target "${given[@]}"
    on_target lun remove 2
    on_target lun resize 1 4M
    on_target lun add 5 "$work/c.img,size=5M"
    on_target lun add 6 "$work/d.img,size=6M"
    restart_target_with "${given[@]}"
    expect_luns '[[0,1],[1,4],[5,5],[6,6]]'

    rm d.img
    restart_target_with "${given[@]}" --read-only
    expect_luns '[[0,1],[1,2],[5,5]]'
    target_status_is '[.luns[].read_only] | all'
    on_target lun remove 6
    restart_target_with --lun a.img --lun c.img
    expect_luns '[[0,1],[1,5]]'
    on_target lun add 7 mem:7M
    restart_target_with --lun b.img
    expect_luns '[[0,3]]'

    end_process "$target_pid"
    echo '{"version": 2}' | tee state/luns/*.changes
    refuses 1 "later Twinpath" twinpath target --listen "$net.21" --lun b.img --state-dir state
}
run_case changes_of_luns_outlast_a_kill
