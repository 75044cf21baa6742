# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Which disk a path leads to, and which disk is the default.

# serve_at NUMBER OPTION...: a target on one address, which `both_paths` reaches by path NUMBER.
serve_at() {
    serve "target$1" twinpath target --listen "$net.2$1" --control "$work/target$1.control" \
        --state-dir "$work/state$1" "${@:2}"
}

readonly CLONED_WWID=36001405aaaabbbbccccddddeeeeffff0

serve_clones() {
    prepare
    serve_at 1 --lun "one.img,size=8M,wwid=$CLONED_WWID" --guid 0011223344556677
    serve_at 2 --lun "two.img,size=$1,wwid=$CLONED_WWID" --guid 0011223344556677
}

write_through_every_path() { disk_io -c 'write -P 1 0 4k' -c 'write -P 1 4k 4k' -c 'write -P 1 8k 4k'; }

cloned_targets_stay_apart_however_late_the_first_answers() {
    serve_clones 8M
    twinpath fault hca0 cut for 700ms --control target1.control
    start_attach "${both_paths[@]}" --policy round-robin
    expect_status '.disks | length == 1 and (.[0] | .state == "degraded" and
                   (.paths[1].reason | contains("--disk-settings " + "'$CLONED_WWID',one-medium")))'
    write_through_every_path
    cmp -n 8M two.img /dev/zero
    expect_status '.disks[0].paths[0].writes == 3'
}
run_case cloned_targets_stay_apart_however_late_the_first_answers

targets_that_are_declared_one_medium_are_one_disk() {
    serve_clones 8M
    printf '[disk %s]\none-medium = yes\n' "$CLONED_WWID" >attach.conf
    start_attach "${both_paths[@]}" --policy round-robin --config attach.conf
    write_through_every_path
    expect_status '.disks[0] | .state == "healthy" and all(.paths[]; .writes > 0)'
}
run_case targets_that_are_declared_one_medium_are_one_disk

different_sizes_cannot_be_declared_one_medium() {
    serve_clones 12M
    start_attach "${both_paths[@]}" --policy round-robin --disk-settings "$CLONED_WWID,one-medium"
    write_through_every_path
    expect_status '.disks[0] | .size == 8388608 and (.paths[1].reason | contains("12582912 bytes"))'
    cmp -n 12M two.img /dev/zero
}
run_case different_sizes_cannot_be_declared_one_medium

the_default_disk_is_waited_for_and_never_another() {
    prepare
    start_target --lun mem:8M --lun mem:16M
    on_target fault target alua unavailable lun 0
    refuses 1 "LUN 0 is not ready" twinpath attach "${both_paths[@]}" --nbd nbd --state-dir state \
        --connect-timeout 700ms
    on_target fault target clear
    on_target fault target alua unavailable lun 0 for 700ms
    start_attach "${both_paths[@]}"
    [ "$(nbdinfo --size "$nbd")" = 8388608 ]
}
run_case the_default_disk_is_waited_for_and_never_another

of_two_targets_neither_has_the_default_disk() {
    prepare
    serve_at 1 --lun mem:8M
    serve_at 2 --lun mem:16M
    local attach=(twinpath attach "${both_paths[@]}" --nbd nbd --state-dir state --run true) wwid
    refuses 1 "choose one with --disk WWID" "${attach[@]}"
    twinpath fault hca0 cut --control target1.control
    refuses 1 "may lead to another target" "${attach[@]}" --connect-timeout 500ms
    twinpath fault hca0 clear --control target1.control

    start_attach "${both_paths[@]}"
    exits_with 1 nbdinfo --size "$nbd"
    wwid=$(twinpath status --json | jq -r '.disks[] | select(.size == 16777216).wwid')
    [ "$(nbdinfo --size "nbd+unix:///$wwid?socket=$work/nbd")" = 16777216 ]
}
run_case of_two_targets_neither_has_the_default_disk

a_write_in_doubt_at_a_target_that_has_gone_is_explained_at_once() {
    prepare
    serve_at 1 --lun "one.img,size=8M,wwid=$CLONED_WWID"
    start_attach --path "$net.11,$net.21"
    disk_io -c 'write 0 4k'
    kill -KILL "$attach_pid"
    exits_with 137 wait "$attach_pid"
    cp one.img moved.img
    serve_at 2 --lun "moved.img,wwid=$CLONED_WWID"
    local attach=(twinpath attach --path "$net.11,$net.22" --nbd nbd --state-dir "$work/state" --run true)
    refuses 1 "--fence none" "${attach[@]}"
    "${attach[@]}" --fence none
    "${attach[@]}"
}
run_case a_write_in_doubt_at_a_target_that_has_gone_is_explained_at_once
