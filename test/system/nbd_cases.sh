# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# The NBD export, as the tools of libnbd and QEMU see it.

backups_of_a_thin_lun_skip_its_holes_and_lose_nothing() {
    local lun changes=(-c 'write -P 1 4M 6M' -c 'write -P 2 5000M 2M' -c 'write -z -u 6M 2M')
    prepare
    truncate -s 5G disk.img expected
    qemu-io -f raw expected "${changes[@]}"
    start_target --lun disk.img --lun mem:5G
    for lun in 0 1; do
        start_attach "${both_paths[@]}" --disk "$lun"
        disk_io "${changes[@]}"
        qemu-img map -f raw --output=json "$nbd" |
            json_is '[.[] | select(.data or (.zero | not)) | .start, .length | . / 1048576] == [4, 2, 8, 2, 5000, 2]'
        nbdinfo --map --json "$nbd" |
            json_is '[.[] | select(.type != 3) | .offset, .length | . / 1048576] == [4, 2, 8, 2, 5000, 2]'
        nbdinfo --json "$nbd" | json_is '.exports[0].contexts == ["base:allocation"]'
        nbdcopy "$nbd" copied
        qemu-img convert -f raw -O raw "$nbd" converted
        qemu-img compare -f raw -F raw expected copied
        qemu-img compare -f raw -F raw expected converted
        expect_status '[.disks[].paths[].reads] | add < 200'
        end_process "$attach_pid"
    done
}
run_case backups_of_a_thin_lun_skip_its_holes_and_lose_nothing

a_lun_number_names_an_export_unless_two_targets_have_it() {
    prepare
    start_target --lun mem:1M --lun mem:2M
    serve other twinpath target --listen "$net.23" --lun mem:3M --control "$work/other.control" \
        --state-dir "$work/state"
    local other_pid=$served
    start_attach "${both_paths[@]}" --path "$net.11,$net.23" --disk 1
    await_status '.disks | length == 3'
    [ "$(nbdinfo --size "nbd+unix:///1?socket=$work/nbd")" = 2097152 ]
    refuses_export() {
        exits_with 1 qemu-img info "nbd+unix:///$1?socket=$work/nbd" 2>errors
        grep "$2" errors
    }
    refuses_export 2 'no disk has that name'
    refuses_export 0 'several disks have that LUN'
    end_process "$other_pid"
    await_status 'any(.disks[]; .state != "healthy")'
    refuses_export 0 'several disks have that LUN'
}
run_case a_lun_number_names_an_export_unless_two_targets_have_it

a_network_address_is_no_name_for_the_nbd_socket() {
    local name
    prepare
    for name in "$net.1:10809" localhost:10809 '[::1]:10809' :10809 10809 "$net.1" "nbd://$net.1/disk"; do
        refuses 2 "only on a Unix socket" twinpath lab --lun mem:1M --nbd "$name" --run true
    done
    twinpath lab --lun mem:1M --nbd ./disk:1 --run 'test -S disk:1'
}
run_case a_network_address_is_no_name_for_the_nbd_socket
