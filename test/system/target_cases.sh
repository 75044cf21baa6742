# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # run and support.sh set the variables; --run expands its own
# What the target guards: its images, its reservations and its door.

a_fenced_host_stays_out_when_the_target_is_killed() {
    prepare
    local guid=(--guid 0011223344556677) wwid
    start_target --lun disk.img --size 8M "${guid[@]}"
    wwid=$(on_target status --json | jq -r '.luns[0].wwid')
    serve holder twinpath attach --path "$net.12,$net.22" --nbd holder --control holder.control --state-dir state
    start_attach --path "$net.11,$net.21"
    twinpath reserve register 0xb2
    twinpath reserve register 0xa1 --control holder.control
    twinpath reserve acquire --control holder.control
    twinpath reserve preempt-abort 0xb2 --control holder.control
    kill -KILL "$target_pid"
    wait "$target_pid" || true
    cp disk.img moved.img
    serve target twinpath target --listen "$net.23" --listen "$net.22" --listen "$net.21" "${guid[@]}" \
        --lun "moved.img,wwid=$wwid" --control target.control --state-dir state
    qemu-io -f raw "nbd+unix:///?socket=holder" -c 'write -P 1 0 4k'
    exits_with 1 disk_io -c 'write -P 2 0 4k'
    qemu-io -f raw -r -U moved.img -c 'read -P 1 0 4k'
}
run_case a_fenced_host_stays_out_when_the_target_is_killed

labs_reservations_last_as_long_as_the_lab() {
    prepare
    XDG_RUNTIME_DIR=$work XDG_STATE_HOME=$work without_privilege bash -ec '
        twinpath lab --lun disk.img --size 8M --run "twinpath reserve register 0xa1 && twinpath reserve acquire &&
            twinpath fault target crash for 100ms &&
            until twinpath status --json --control \$TWINPATH_TARGET_CONTROL >first; do sleep 0.1; done"
        twinpath lab --lun disk.img --run "twinpath status --json --control \$TWINPATH_TARGET_CONTROL >second"'
    json_is '.luns[0].reserved' first
    json_is '.luns[0].reserved | not' second
    [ -z "$(find twinpath -name '*scratch*' -o -name '*.reservations')" ]
}
run_case labs_reservations_last_as_long_as_the_lab

a_misspelt_lun_setting_makes_no_file() {
    prepare
    local hint="did you mean 'read-only'?" target=(twinpath target --listen "$net.23" --size 1M)
    printf '[lun new.img]\nreadonly = yes\n' >key.conf
    printf '[lun new.img,readonly]\n' >heading.conf
    refuses 2 "$hint" "${target[@]}" --lun new.img,readonly
    refuses 2 "$hint" "${target[@]}" --config key.conf
    refuses 2 "$hint" "${target[@]}" --config heading.conf
    refuses 2 "$hint" twinpath lab --lun new.img,readonly --size 1M --run true
    refuses 2 "two LUNs have the WWID" "${target[@]}" --lun={new.a,new.b},wwid=60014050000000000000000000000001
    start_target --lun mem:1M --read-only
    refuses 2 "$hint" twinpath lun add 1 "$work/new.img,readonly,size=1M" --control target.control
    refuses 1 "LUN 0 exists" twinpath lun add 0 "$work/new.img,size=1M" --control target.control
    [ -z "$(find . -name 'new*')" ]
    on_target lun add 1 mem:1M
    target_status_is '.luns[1].read_only'
}
run_case a_misspelt_lun_setting_makes_no_file

a_late_file_system_gets_no_blank_image() {
    need_root
    prepare
    mkdir late
    mount -t tmpfs none late || skip "it cannot mount a tmpfs"
    defer umount "$work/late"
    start_target --lun late/disk.img --size 1M
    end_process "$target_pid"
    umount late
    rmdir late && mkdir late
    refuses 1 "mount '$work/late'" twinpath target --listen "$net.21" --lun late/disk.img --size 1M --state-dir state
    [ ! -e late/disk.img ]
    refuses 1 "there is no device" unshare --mount sh -c 'mount -t tmpfs none /dev && exec "$@"' - \
        twinpath target --listen "$net.21" --lun /dev/late --size 1M --state-dir state
}
run_case a_late_file_system_gets_no_blank_image

the_target_and_qemu_keep_each_other_out() {
    prepare
    local target=(twinpath target --listen "$net.23" --state-dir state --lun) qemu
    truncate -s 1M written.img read.img served.img
    qemu-nbd -f raw -t -k "$work/written" written.img &
    defer end_process $!
    qemu-nbd -f raw -t -r -k "$work/read" read.img &
    defer end_process $!
    for qemu in written read; do wait_until 20 nbdinfo --size "nbd+unix:///?socket=$qemu"; done
    refuses 1 "qemu-nbd" "${target[@]}" written.img,read-only
    refuses 1 "QEMU" "${target[@]}" read.img
    start_target --lun served.img --lun read.img,read-only
    exits_with 1 qemu-io -f raw served.img -c 'write 0 512'
}
run_case the_target_and_qemu_keep_each_other_out

other_accounts_need_to_be_allowed() {
    need_root
    prepare
    mkdir -m 755 theirs
    chmod 755 .
    cp "$(command -v twinpath)" theirs/
    chown nobody theirs
    local attach=(setpriv --reuid=nobody --regid=nogroup --clear-groups theirs/twinpath attach --nbd theirs/nbd
        --control theirs/control --state-dir theirs/state --path "$net.11,$net.21" --run true)
    start_target --lun mem:1M --allow "$net.11"
    refuses 1 "--allow-user" "${attach[@]}"
    on_target events | grep -e "--allow-user $(id -u nobody)"
    for option in --allow-user=nobody --allow=any; do
        end_process "$target_pid"
        start_target --lun mem:1M "$option"
        "${attach[@]}"
    done
}
run_case other_accounts_need_to_be_allowed

another_host_needs_to_be_allowed() {
    need_root
    prepare
    unshare --net true || skip "it needs network namespaces"
    timeout 60 unshare --net --pid --fork --kill-child --mount-proc bash -ec '
        ip link set lo up
        mkfifo ready
        unshare --net sh -c "echo >ready; exec sleep 60" &
        read -r <ready
        far=(nsenter --net=/proc/$!/ns/net)
        ip link add near type veth peer name far netns $!
        ip address add 10.9.0.1/24 dev near && ip link set near up
        "${far[@]}" sh -ec "ip address add 10.9.0.2/24 dev far; ip link set far up"
        attach=("${far[@]}" twinpath attach --path 10.9.0.2,10.9.0.1 --nbd nbd --state-dir state --run true)
        target=(twinpath target --listen 10.9.0.1 --lun mem:1M --control target.control)
        "${target[@]}" >ready 2>log &
        read -r <ready
        if "${attach[@]}"; then exit 1; fi
        kill $! && wait $!
        grep -e "add --allow 10.9.0.2" log
        "${target[@]}" --allow 10.9.0.2 >ready &
        read -r <ready
        "${attach[@]}"
        kill $! && wait $!
        "${target[@]}" --lun mem:2M,allow=10.9.0.2 >ready &
        read -r <ready
        "${far[@]}" twinpath discover --json --path 10.9.0.2,10.9.0.1 >seen'
    json_is '[.disks[].lun] == [1]' seen
}
run_case another_host_needs_to_be_allowed

a_sync_that_fails_at_the_stop_is_not_forgotten() {
    need_mounting
    prepare
    mkdir small
    mount -t tmpfs -o size=1M none small
    defer umount -l "$work/small"
    truncate -s 8M small/image
    local device
    device=$(losetup -f --show small/image)
    defer losetup -d "$device"
    start_target --lun "$device"
    start_attach "${both_paths[@]}"
    head -c 4M /dev/urandom >data
    nbdcopy data "$nbd"
    kill "$target_pid"
    exits_with 1 wait "$target_pid"
    start_target --lun "$device"
    disk_io -c 'write 0 512' -c flush || true
    await_status '.events.cache_lost > 0'
}
run_case a_sync_that_fails_at_the_stop_is_not_forgotten

no_output_replaces_an_image() {
    prepare
    truncate -s 8M disk.json
    refuses 2 "is no capture" twinpath lab --lun mem:8M --capture disk.json --run true
    refuses 2 "is no report" twinpath lab --lun disk.json --report disk.json --run true
    cmp -n 8M disk.json /dev/zero
    twinpath lab --lun mem:8M --capture run.pcap --run true
    twinpath lab --lun mem:8M --capture run.pcap --run true
}
run_case no_output_replaces_an_image

an_image_is_not_served_twice_through_a_loop_device() {
    need_mounting
    prepare
    truncate -s 8M disk.img
    local device
    start_target --lun disk.img
    device=$(losetup --find --show disk.img)
    defer losetup -d "$device"
    refuses 1 "is in use" twinpath lun add 1 "$device" --control target.control
    on_target lun remove 0
    on_target lun add 1 "$device"
    exits_with 1 qemu-io -f raw disk.img -c 'write 0 4k'
}
run_case an_image_is_not_served_twice_through_a_loop_device

the_command_line_does_not_undo_a_sections_read_only() {
    prepare
    printf '[lun disk.img]\nread-only = yes\n' >target.conf
    refuses 2 "is read-only here" twinpath target --listen "$net.21" --config target.conf --lun ./disk.img
    printf '[disk 0]\nread-only = yes\n' >attach.conf
    start_target --lun mem:8M --lun mem:8M
    start_attach "${both_paths[@]}" --config attach.conf --disk-settings 1,policy=failover
    expect_status '[.disks[] | [.lun, .read_only]] | sort == [[0, true], [1, false]]'
}
run_case the_command_line_does_not_undo_a_sections_read_only
