# shellcheck shell=bash
# Our target as a SCSI disk, as sg3-utils sees it through ib_srp.

# Exit statuses of sg3-utils.
readonly SG_MEDIUM_ERROR=3 SG_DATA_PROTECT=7 SG_INVALID_OPCODE=9 SG_OUT_OF_RANGE=22 SG_CONFLICT=24

# on LINK PROGRAM ARGUMENT...: sends the command to LUN 0 through this link.
on() { in_guest "$2" "${DISKS[$1]}" "${@:3}"; }

# clear_attentions LINK
clear_attentions() { wait_until 10 on "$1" sg_turs; }

# holds_at BLOCK FILE: our file has these bytes there.
holds_at() { cmp -n "$(stat -c %s "$2")" "$2" "$WORK/disk" 0 $(($1 * 512)); }

describes_itself() {
    local wwid
    serve --lun mem:8M
    log_in 0
    wwid=$(status_of target '.luns[0].wwid')
    prints 'TPGS=3.*CmdQue=1.*type: disk.*TWINPATH' on 0 sg_inq
    prints '\[sv\].*\[sn\].*\[di\].*\[bl\].*\[bdc\].*\[lbpv\]' on 0 sg_vpd --page=0
    prints 'Unit serial number: [[:alnum:]]+' on 0 sg_vpd --page=0x80
    prints "NAA.*0x${wwid#3}.*Relative target port: 0x1.*group: 0x1" on 0 sg_vpd --page=0x83
    prints 'Maximum transfer length: 2048 blocks' on 0 sg_vpd --page=0xb0
    prints 'Non-rotating' on 0 sg_vpd --page=0xb1
    prints '\(LBPU\): 1.*\(LBPWS\): 1' on 0 sg_vpd --page=0xb2
    prints '2 lun entries.*0000000000000000.*0001000000000000' on 0 sg_luns
    prints 'blocks=65536.*length=512 bytes' on 0 sg_readcap
    prints 'lbpme=1.*blocks=65536.*length=512 bytes' on 0 sg_readcap --16
    prints 'WP=0, DpoFua=1.*Caching.*Control' on 0 sg_modes --all
    prints 'WP=0, DpoFua=1.*Caching.*Control' on 0 sg_modes --all --six
    prints 'No Sense' on 0 sg_requests
}

reads_and_writes_with_each_cdb_size() {
    local size
    serve
    log_in 0
    for size in 6 10 12 16; do
        random_file "$WORK/written" 16K
        in_guest sg_dd "if=$WORK/written" "of=${DISKS[0]}" blk_sgio=1 bs=512 cdbsz=$size seek=$size
        holds_at $size "$WORK/written"
        in_guest sg_dd "if=${DISKS[0]}" "of=$WORK/read" blk_sgio=1 bs=512 cdbsz=$size skip=$size \
            count=32
        cmp "$WORK/written" "$WORK/read"
    done
}

syncs_unmaps_and_writes_same() {
    random_file "$WORK/disk" 32M
    random_file "$WORK/block" 512
    cp "$WORK/disk" "$WORK/expected"
    serve
    log_in 0
    on 0 sg_unmap --force --lba=8,100 --num=16,3
    on 0 sg_write_same --10 --lba=200 --num=3 "--in=$WORK/block"
    on 0 sg_write_same --16 --lba=300 --num=70 --unmap
    on 0 sg_sync
    on 0 sg_sync --16
    holds target '.luns[0].flushes >= 2'
    qemu-io -f raw "$WORK/expected" -c 'write -z 4K 8K' -c 'write -z 50K 1536' \
        -c "write -s $WORK/block 100K 1536" -c 'write -z 150K 35K'
    cmp "$WORK/expected" "$WORK/disk"
}

reports_holes() {
    serve
    log_in 0
    random_file "$WORK/written" 2M
    in_guest sg_dd "if=$WORK/written" "of=${DISKS[0]}" blk_sgio=1 bs=512 seek=4096
    prints '0x0+10 +0xff0 +1.*0x0+1000 +0x1000 +0.*0x0+2000 +0xe000 +1' \
        on 0 sg_get_lba_status --lba=16 --maxlen=1024 --brief
    exits_with $SG_OUT_OF_RANGE on 0 sg_get_lba_status --lba=65536
}

reports_sense_and_residuals() {
    local read_block=(sg_raw --request=512 28 0 0 0 0 0 0 0 1 0)
    serve
    log_in 0
    exits_with $SG_INVALID_OPCODE on 0 sg_raw 04 0 0 0 0 0
    exits_with $SG_OUT_OF_RANGE on 0 sg_raw --request=512 28 0 0 1 0 0 0 0 1 0
    refuses 'Invalid field in cdb' on 0 sg_raw --request=64 12 1 ee 0 40 0
    prints 'Received 8 bytes' on 0 sg_raw --request=512 25 0 0 0 0 0 0 0 0 0
    twinpath fault target medium-error --control "$WORK/target"
    exits_with $SG_MEDIUM_ERROR on 0 "${read_block[@]}"
    twinpath fault target clear --control "$WORK/target"
    on 0 "${read_block[@]}"
}

reports_a_full_store() {
    mkdir "$WORK/small"
    mount -t tmpfs -o size=64k tmpfs "$WORK/small"
    defer umount "$WORK/small"
    truncate -s 32M "$WORK/small/disk"
    ln -s small/disk "$WORK/disk"
    random_file "$WORK/data" 128K
    serve
    log_in 0
    refuses 'Data Protect.*Space allocation failed' \
        on 0 sg_raw --send=128k "--infile=$WORK/data" 2a 0 0 0 0 0 0 1 0 0
}

protects_a_read_only_lun() {
    random_file "$WORK/disk" 32M
    cp "$WORK/disk" "$WORK/expected"
    serve --read-only
    log_in 0
    DISKS[0]=/dev/sg0 # Linux itself would refuse to open the block device for writing
    prints 'WP=1' on 0 sg_modes --all
    exits_with $SG_DATA_PROTECT on 0 sg_raw --send=512 --infile=/dev/zero 2a 0 0 0 0 0 0 0 1 0
    exits_with $SG_DATA_PROTECT on 0 sg_unmap --force --lba=0 --num=8
    exits_with $SG_DATA_PROTECT on 0 sg_write_same --lba=0 --num=8
    cmp "$WORK/expected" "$WORK/disk"
}

raises_unit_attentions() {
    serve
    log_in 0
    log_in 1
    DISKS=(/dev/sg0 /dev/sg1) # nothing else then reads the disk, and takes the attention
    on 0 sg_reset --device --no-esc
    refuses 'Unit Attention.*reset' on 1 sg_raw 0 0 0 0 0 0
    on 1 sg_turs
    twinpath lun resize 0 64M --control "$WORK/target"
    refuses 'Unit Attention.*Capacity data has changed' on 1 sg_raw 0 0 0 0 0 0
    prints 'blocks=131072' on 1 sg_readcap
}

switches_port_groups() {
    local state='asymmetric access state : '
    serve
    log_in 0
    log_in 1
    prints "id : 0x1 .*${state}0x00.*id : 0x2 .*${state}0x00" on 0 sg_rtpg
    on 1 sg_stpg --standby
    clear_attentions 0
    prints "id : 0x1 .*${state}0x00.*id : 0x2 .*${state}0x02" on 0 sg_rtpg
    refuses 'standby state' on 1 sg_raw --request=512 28 0 0 0 0 0 0 0 1 0
    on 0 sg_raw --request=512 28 0 0 0 0 0 0 0 1 0
}

keeps_persistent_reservations() {
    local write=(sg_raw --send=512 --infile=/dev/zero 2a 0 0 0 0 0 0 0 1 0)
    local change=(sg_persist --no-inquiry --out) write_exclusive=--prout-type=1
    serve
    log_in 0
    log_in 1
    on 0 "${change[@]}" --register --param-sark=a
    on 1 "${change[@]}" --register --param-sark=b
    prints '2 registered.*0xa.*0xb' on 1 sg_persist --read-keys
    on 0 "${change[@]}" --reserve --param-rk=a $write_exclusive
    prints 'Key=0xa.*Write Exclusive' on 1 sg_persist --read-reservation
    on 0 "${write[@]}"
    exits_with $SG_CONFLICT on 1 "${write[@]}"
    on 0 "${change[@]}" --release --param-rk=a $write_exclusive
    on 1 "${write[@]}"

    on 0 "${change[@]}" --reserve --param-rk=a $write_exclusive
    on 1 "${change[@]}" --preempt-abort --param-rk=b --param-sark=a $write_exclusive
    refuses 'Registrations preempted' on 0 "${write[@]}"
    exits_with $SG_CONFLICT on 0 "${write[@]}"
    on 1 "${write[@]}"
    on 1 "${change[@]}" --clear --param-rk=b
    prints 'NO registered' on 0 sg_persist --read-keys
    on 0 "${write[@]}"
}

keeps_reservations_over_a_restart() {
    local change=(sg_persist --no-inquiry --out)
    serve
    log_in 0
    on 0 "${change[@]}" --register --param-sark=a --param-aptpl
    on 0 "${change[@]}" --reserve --param-rk=a --prout-type=1
    linux_initiator logout
    kill_now target
    serve
    log_in 0
    log_in 1
    prints 'PTPL_C\): 1.*PTPL_A\): 1' on 1 sg_persist --report-capabilities
    on 0 sg_raw --send=512 --infile=/dev/zero 2a 0 0 0 0 0 0 0 1 0
    exits_with $SG_CONFLICT on 1 sg_raw --send=512 --infile=/dev/zero 2a 0 0 0 0 0 0 0 1 0
}

always describes_itself
in_full reads_and_writes_with_each_cdb_size
in_full syncs_unmaps_and_writes_same
in_full reports_holes
in_full reports_sense_and_residuals
in_full reports_a_full_store
in_full protects_a_read_only_lun
in_full raises_unit_attentions
in_full switches_port_groups
in_full keeps_persistent_reservations
in_full keeps_reservations_over_a_restart
