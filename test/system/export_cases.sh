# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Several exports of one attach.

exports_are() { twinpath export list --json | json_is "[.exports[] | [.lun, .state]] | sort == $1"; }

prepare_exports() {
    need_mounting
    prepare
    mkdir a b
    start_target --lun a.img --lun b.img --lun mem:16M --size 16M
}

exports_come_and_go_and_a_restart_changes_nothing() {
    prepare_exports
    start_attach "${both_paths[@]}" --mount a --mkfs ext4
    twinpath export add --disk 1 --mount b --mkfs ext4 --mount-options noatime
    grep " $work/b .*noatime" /proc/mounts
    [ -b "$(twinpath export add --disk 2 --block)" ]
    refuses 1 "exported otherwise" twinpath export add --disk 1 --file lun
    refuses 1 "has no disk '7'" twinpath export add --disk 7 --block
    exec 9>b/open
    refuses 1 "is busy" twinpath export remove --disk 1
    echo kept >&9
    exec 9>&-
    twinpath export remove --disk 0
    refuses 1 "not exported" twinpath export remove --disk 0
    refuses 1 "is exported at" twinpath export add --disk 0 --mount b
    twinpath restart
    exports_are '[[1, "serving"], [2, "serving"]]'
    twinpath export list | grep -E "^1 .* serving +/dev/\w+ +$work/b$"
    twinpath export remove --disk 1
    debugfs -R 'cat open' b.img | grep kept
    twinpath reserve status --disk 1 --json | json_is '.keys == []'
    qemu-io -f raw "nbd+unix:///1?socket=$work/nbd" -c 'write 0 4k'
}
run_case exports_come_and_go_and_a_restart_changes_nothing

listed_mounts_may_nest_and_detach_takes_all_or_none() {
    prepare_exports
    mkdir -p tree/wal
    mkfs.ext4 -q -d tree a.img
    printf '%s\n' '[disk 1]' 'mount = a/wal' 'mkfs = ext4' '[disk 0]' 'mount = a' '[disk 2]' 'mount = b' \
        'mkfs = ext4' >attach.conf
    start_attach "${both_paths[@]}" --config attach.conf
    echo log >a/wal/file
    refuses 1 "remove that first" twinpath export remove --disk 0
    twinpath export remove --disk 2
    refuses 2 "is in the mount of" twinpath export add --disk 2 --file a/lun
    twinpath export add --disk 2 --mount b
    exec 9>b/open
    refuses 1 "is busy" twinpath detach
    exec 9>&-
    grep log a/wal/file
    twinpath detach
    if grep " $work/" /proc/mounts; then fail "something is still mounted"; fi
    debugfs -R 'cat file' b.img | grep log
}
run_case listed_mounts_may_nest_and_detach_takes_all_or_none

a_late_disk_delays_only_its_own_export() {
    prepare_exports
    printf '%s\n' '[disk 5]' 'mount = b' 'mkfs = ext4' '[disk 0]' 'mount = a' 'mkfs = ext4' >attach.conf
    start_attach "${both_paths[@]}" --config attach.conf
    exports_are '[[0, "serving"], [5, "waiting"]]'
    on_target lun add 5 mem:16M
    wait_until 15 exports_are '[[0, "serving"], [5, "serving"]]'
    kill -TERM "$attach_pid"
    wait "$attach_pid"
    if grep " $work/" /proc/mounts; then fail "something is still mounted"; fi
}
run_case a_late_disk_delays_only_its_own_export
