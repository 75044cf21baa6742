# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154  # the guest's shell expands quotes, and lib/ sets process_ids
# Linux's target as docs/linux.md sets it up, by that page's own commands. Only the guest has ublk,
# so Twinpath runs there too, in a network namespace with two links of its own:
#
#   near0 10.78.0.1 ---- far0 (manual0) 10.78.0.2        near1 10.78.1.1 ---- far1 (manual1) 10.78.1.2

readonly IN_NEAR=(nsenter --net=/run/netns/near)

# manual_step NUMBER [LINK]: prints the commands of that step, for the devices of that link.
manual_step() {
    awk -v step="$1." '
        /^## / { in_section = /Attaching a Linux target/ }
        /^[0-9]\. / { in_step = $1 == step }
        /^ *```/ { in_block = !in_block; next }
        in_section && in_step && in_block { print; found = 1 }
        END { exit !found }' "$INTEROP_DIR/../../docs/linux.md" |
        sed "s/rxe0/manual${2:-0}/g; s/eth0/far${2:-0}/g"
}

wire_near_namespace() {
    defer in_guest sh -c 'rdma link delete manual0; rdma link delete manual1; ip netns delete near'
    in_guest sh -ec '
        modprobe veth
        ip netns add near
        for link in 0 1; do
            ip link add far$link mtu 4500 up type veth peer name near$link mtu 4500 netns near
            ip address add 10.78.$link.2/24 dev far$link
            ip -n near address add 10.78.$link.1/24 dev near$link
            ip -n near link set near$link up
        done'
}

follow_the_manual() {
    local link id
    linux_target down
    in_guest mount -t tmpfs tmpfs /srv
    defer in_guest umount /srv
    wire_near_namespace
    defer linux_target down
    {
        manual_step 2 0
        manual_step 2 1
        manual_step 3
        for link in 0 1; do
            id=$(in_guest "${IN_NEAR[@]}" "$TWINPATH" discover --path "10.78.$link.1,10.78.$link.2" --print-ids)
            manual_step 4 $link | sed "s/id=\.\.\./id=$id/"
        done
        manual_step 5
    } >"$WORK/steps"
    in_guest bash -euxo pipefail "$WORK/steps"
}

# Frames go to an address that nobody has, and neither end loses its carrier.
cut_near_link() {
    in_guest sh -ec "ip neighbour replace 10.78.$1.1 lladdr 02:00:00:00:00:01 dev far$1
                     ip -n near neighbour replace 10.78.$1.2 lladdr 02:00:00:00:00:02 dev near$1"
}

ext4_on_ublk_takes_a_tree_across_a_cut() {
    local mount=/dev/shm/mnt
    mkdir "$WORK/tree"
    cp -rL /usr/include/rdma /usr/include/scsi "$WORK/tree/"
    random_file "$WORK/tree/large" 4M
    follow_the_manual
    in_guest mkdir -p $mount
    start_in_guest attach "${IN_NEAR[@]}" "$TWINPATH" attach --path 10.78.0.1,10.78.0.2 \
        --path 10.78.1.1,10.78.1.2 --mount $mount --mkfs ext4 --connect-timeout 30s \
        --control /dev/shm/attach.control --state-dir "/dev/shm/state.${WORK##*.}"
    wait_until 120 is_ready attach "${process_ids[attach]}"
    prints 'device=/dev/ublkb' cat "$WORK/attach.log"
    wait_until 60 holds_in_guest "$LUN0.state == \"healthy\""

    # It copies until it is told to stop, so that the cut meets writes.
    start_in_guest copier sh -ec "
        until [ -e $WORK/stop ]; do rm -rf $mount/tree; cp -a $WORK/tree $mount/; sync -f $mount; done"
    wait_until 60 in_guest test -e $mount/tree/rdma
    cut_near_link 0
    wait_until 60 holds_in_guest "$LUN0.paths[0].failures > 0"
    touch "$WORK/stop"
    await copier
    holds_in_guest "$LUN0.failed_requests == 0"
    in_guest "$TWINPATH" detach --control /dev/shm/attach.control
    await attach

    in_guest sh -ec "
        grep None /sys/kernel/config/target/core/fileio_0/lun0/pr/res_pr_registered_i_pts
        truncate -s 1G /srv/lun0
        e2fsck -fn /srv/lun0
        debugfs -R 'rdump /tree /srv' /srv/lun0
        diff -r $WORK/tree /srv/tree"
}

in_full ext4_on_ublk_takes_a_tree_across_a_cut
