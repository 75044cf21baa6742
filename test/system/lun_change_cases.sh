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

luns_past_the_limit_are_told_of_once() {
    prepare
    printf '[lun mem:1M]\n%.0s' {1..1025} >target.conf
    start_target --config target.conf
    start_attach "${both_paths[@]}" --connect-timeout 20s 2>log
    wait_until 15 grep -q "path hca1.* is up" log
    [ "$(grep -c "has 1025 LUNs, and only the first 1024" log)" = 1 ]
}
run_case luns_past_the_limit_are_told_of_once
