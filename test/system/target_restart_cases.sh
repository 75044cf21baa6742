# shellcheck shell=bash
# shellcheck disable=SC2154  # run and support.sh set the variables
# `twinpath restart` of a target.

luns_of_target() { on_target status --json | jq -c '[.luns[] | [.lun, .wwid, .size, .registrations, .reserved]]'; }

a_target_restarts_under_load() {
    prepare
    start_target --lun "$1" --lun mem:1M --lun mem:3T "${@:2}"
    start_attach "${both_paths[@]}" "${@:2}"
    on_target lun remove 1
    on_target lun add 5 mem:1M
    on_target lun resize 5 2M
    await_status 'any(.disks[]; .lun == 5 and .size == 2097152)'
    twinpath reserve register 0xa1 && twinpath reserve acquire
    local added="nbd+unix:///5?socket=$work/nbd" before
    qemu-io -f raw "$added" -c 'write -P 7 1020k 8k'
    before=$(luns_of_target)

    start_load 1500ms --end_fsync=1
    on_target restart
    on_target restart
    wait "$load_pid"
    [ "$(luns_of_target)" = "$before" ]
    qemu-io -f raw "$added" -c 'read -P 0 0 1020k' -c 'read -P 7 1020k 8k' -c 'read -P 0 1028k 1020k'
    qemu-img map --output=json -f raw "$added" | json_is '[.[] | select(.data) | [.start, .length]] == [[1044480, 8192]]'
    expect_status '.events.cache_lost == 0 and .events.key_lost == 0 and all(.disks[]; .failed_requests == 0)'
    expect_status '.disks[0].paths | any(.logins > 1)'
    [ "$(wc -l <target.out)" = 1 ]
    end_process "$target_pid"
    [ ! -e target.control ]
}
run_case a_target_restarts_under_load mem:8M
run_case a_target_restarts_under_load disk.img,size=8M --link shm

a_target_goes_on_with_the_installed_program() {
    prepare
    mkdir bin
    ln -s "$(command -v twinpath)" bin/twinpath
    printf '[lun mem:1M]\n' >target.conf
    PATH=$work/bin:$PATH start_target --config target.conf
    local wwid
    wwid=$(on_target status --json | jq '.luns[0].wwid')
    cp "$(command -v twinpath)" new
    ln -sf "$work/new" bin/twinpath
    printf '[lun mem:2M]\n[lun mem:3M]\n' >target.conf
    kill -USR2 "$target_pid"
    wait_until 15 target_status_is "[.luns[].size / 1048576] == [2, 3] and .luns[0].wwid == $wwid"
    [ "/proc/$target_pid/exe" -ef new ]
}
run_case a_target_goes_on_with_the_installed_program

a_restart_that_would_fail_changes_nothing() {
    prepare
    serve other twinpath target --listen "$net.23" --lun mem:1M --control other.control
    local other=$served good=("listen = $net.21" "[lun disk.img,size=1M]") restart=(twinpath restart --control target.control)
    printf '%s\n' "${good[@]}" >target.conf
    serve target twinpath target --config target.conf --control target.control --state-dir state
    on_target fault target slow 1ms

    printf '%s\n' "lisen = $net.22" "${good[@]}" >target.conf
    refuses 1 "target.conf, line 1" "${restart[@]}"
    printf '%s\n' "listen = $net.23" "${good[@]}" >target.conf
    refuses 1 "in use by process $other" "${restart[@]}"
    printf '%s\n' "${good[@]}" "[lun absent.img]" >target.conf
    refuses 1 "absent.img" "${restart[@]}"
    printf '%s\n' "${good[@]}" >target.conf
    mv disk.img moved.img
    refuses 1 "put it back, or remove LUN 0" "${restart[@]}"
    mv moved.img disk.img
    target_status_is '.faults != []'

    printf '%s\n' "${good[@]}" "[lun $work]" >target.conf
    refuses 1 "restarted, but LUN 1 is not served" "${restart[@]}"
    target_status_is '.faults == [] and [.luns[].lun] == [0]'
}
run_case a_restart_that_would_fail_changes_nothing
