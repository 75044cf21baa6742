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
