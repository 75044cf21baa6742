# shellcheck shell=bash
# Linux's initiator (ib_srp), block layer and dm-multipath on our target.

readonly MULTIPATH=/dev/mapper/multipath MOUNT=/dev/shm/mount

start_block_load() { start_load in_guest --ioengine=libaio --direct=1 --filename="$1" "${@:2}"; }
await_writes() { await_more target '.luns[0].writes'; }

map_both_paths() {
    log_in 0
    log_in 1
    linux_initiator map "${DISKS[@]}"
    defer linux_initiator unmap
}

mount_ext4() {
    in_guest sh -ec "mkfs.ext4 -q -b 4096 -E lazy_journal_init=1 $1
                     mkdir -p $MOUNT; mount -t ext4 $1 $MOUNT"
    defer in_guest umount --quiet $MOUNT
}

unmount_and_check() {
    in_guest umount $MOUNT
    e2fsck -fn "$WORK/disk"
}

scans_every_lun() {
    local wwid
    serve --lun mem:8M,block-size=4096 --lun mem:4M,read-only
    log_in 0
    wait_until 30 in_guest test -b /dev/sdc
    prints '0:0 33554432 512 0 .*0:1 8388608 4096 0 .*0:2 4194304 512 1' \
        in_guest sh -c 'lsblk -Sbrn -x HCTL -o HCTL,SIZE,LOG-SEC,RO | xargs'
    wwid=$(status_of target '.luns[0].wwid')
    prints "naa.${wwid#3}" in_guest cat "/sys/block/${DISKS[0]##*/}/device/wwid"
}

logs_in_over_ipv6() {
    local disk
    serve --listen "${HOST_IPV6[0]}"
    defer linux_initiator logout
    disk=$(linux_initiator login 0 "$OUR_GUID" "dest=[${HOST_IPV6[0]}]:5555")
    copies_through "$disk" 256K direct
}

holds_ext4() {
    serve
    log_in 0
    mount_ext4 "${DISKS[0]}"
    random_file "$WORK/data" 1M
    in_guest cp -r "$WORK/data" "$INTEROP_DIR" $MOUNT
    unmount_and_check
    debugfs -R 'cat data' "$WORK/disk" | cmp - "$WORK/data"
}

multipath_survives_a_silent_cut() {
    serve
    map_both_paths
    start_block_load $MULTIPATH
    await_status target '[.channels[].commands > 100] == [true, true]'
    defer mend_link 0
    cut_link 0
    finish_load
    prints ' F 1 .* A 0 ' in_guest dmsetup status multipath
}

our_checker_judges_multipath() {
    local check=("$TWINPATH" check --device "$MULTIPATH" --overwrite --size 1M --queue-depth 4 --duration 3s)
    serve
    map_both_paths
    prints 'check passed' in_guest "${check[@]}"
    twinpath fault target lose-write count 4 --control "$WORK/target"
    refuses 'check FAILED: [0-9]+ lost' in_guest "${check[@]}"
}

# survives_logouts raw|ext4
survives_logouts() {
    local file=$MULTIPATH
    serve
    map_both_paths
    if [ "$1" = ext4 ]; then
        mount_ext4 $MULTIPATH
        file=$MOUNT/file
    fi
    start_block_load $file --iodepth=64 --size=2M
    for _ in 1 2 3; do
        await_writes
        linux_initiator logout
        for link in 0 1; do
            DISKS[link]=$(linux_initiator login $link "$OUR_GUID" "dest=${HOST_IPV4[link]}:5555")
        done
        linux_initiator map "${DISKS[@]}"
    done
    finish_load
    [ "$1" = raw ] || unmount_and_check
}

# copies_through DEVICE SIZE direct|nocache: one write and one read, checked against our file.
copies_through() {
    random_file "$WORK/written" "$2"
    in_guest sh -ec "dd if=$WORK/written of=$1 bs=$2 oflag=$3 conv=fsync
                     blockdev --flushbufs $1
                     dd if=$1 of=$WORK/read bs=$2 count=1 iflag=$3"
    cmp -n "$2" "$WORK/written" "$WORK/disk"
    cmp "$WORK/written" "$WORK/read"
}

# moves_large_blocks direct|buffered DESCRIPTORS: our target has to fetch those that do not fit
# in the command.
moves_large_blocks() {
    local queue size
    serve --max-transfer 8M
    log_in 0 "max_sect=16384,queue_size=8,cmd_sg_entries=$2,allow_ext_sg=1,sg_tablesize=2048"
    queue=/sys/block/${DISKS[0]##*/}/queue
    in_guest sh -c "cat $queue/max_hw_sectors_kb >$queue/max_sectors_kb"
    for size in 4M 8M; do copies_through "${DISKS[0]}" $size "${1/buffered/nocache}"; done
}

works_under_each_scheduler() {
    local scheduler
    serve
    log_in 0
    in_guest modprobe -a bfq kyber-iosched
    touch "$WORK/stop"
    for scheduler in none mq-deadline bfq kyber; do
        in_guest sh -c "echo $scheduler >/sys/block/${DISKS[0]##*/}/queue/scheduler"
        in_guest "$INTEROP_DIR/lib/verified-load" "$WORK/stop" --ioengine=libaio --direct=1 \
            --filename="${DISKS[0]}" --size=512k
    done
}

# xfs_io allocates each element of a vector by itself.
fills_a_discontiguous_buffer() {
    local hex='s/^[0-9a-f]+:  (([0-9a-f]{2} ){16}).*/\1/p'
    random_file "$WORK/disk" 32M
    serve
    log_in 0
    in_guest xfs_io -d "${DISKS[0]}" -c 'pwrite -V 3 -b 512 -S 0x5a 512 1536' \
        -c 'pread -V 8 -b 512 -v 0 4096' >"$WORK/scattered"
    qemu-io -f raw -r "$WORK/disk" -c 'read -P 0x5a 512 1536'
    diff <(sed -En "$hex" "$WORK/scattered" | tr -d ' \n') \
        <(od -An -v -tx1 -N4096 "$WORK/disk" | tr -d ' \n')
}

# ib_srp has no bus reset, so Linux goes on to reset the host, which logs in again.
survives_resets_under_load() {
    local kind
    serve
    log_in 0
    start_block_load "${DISKS[0]}" --bs=64k --size=4M
    for kind in device bus device bus; do
        await_writes
        in_guest sg_reset "--$kind" "${DISKS[0]}"
    done
    finish_load
    holds target '.luns[0].resets >= 2 and .counters.logins >= 3'
}

admits_only_its_allow_list() {
    local gid
    gid=$(in_guest cat /sys/class/infiniband/rxe0/ports/1/gids/0 | tr -d :)
    serve --allow "${GUEST_IPV4[0]}" --allow "0000000000000007${gid:16}"
    refuses 'write error' linux_initiator login 0 "$OUR_GUID" "dest=${HOST_IPV4[0]}:5555"
    log_in 0 initiator_ext=7
    linux_initiator logout
    stop target

    serve --allow "${GUEST_IPV4[0]}"
    refuses 'write error' linux_initiator login 1 "$OUR_GUID" "dest=${HOST_IPV4[1]}:5555"
    holds target '.counters.rejected_logins == 1 and .channels == []'
    log_in 0
}

outlives_the_initiators_rdma_device() {
    serve
    log_in 1
    linux_target down
    defer in_guest rdma link add rxe1 type rxe netdev eth1
    in_guest rdma link delete rxe1
    await_status target '.channels == []'
    in_guest rdma link add rxe1 type rxe netdev eth1
    log_in 1
    copies_through "${DISKS[1]}" 64K direct
}

always scans_every_lun
always holds_ext4
in_full logs_in_over_ipv6
in_full multipath_survives_a_silent_cut
in_full our_checker_judges_multipath
in_full survives_logouts raw
in_full survives_logouts ext4
in_full moves_large_blocks direct 255
in_full moves_large_blocks direct 1
in_full moves_large_blocks buffered 255
in_full moves_large_blocks buffered 1
in_full works_under_each_scheduler
in_full fills_a_discontiguous_buffer
in_full survives_resets_under_load
in_full admits_only_its_allow_list
in_full outlives_the_initiators_rdma_device
