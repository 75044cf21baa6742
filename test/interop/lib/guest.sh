# shellcheck shell=bash
# A Linux guest with two Soft-RoCE devices, wired to a private network namespace:
#
#   link 0   host0 10.77.0.1 fd77:a::1  ----  eth0 (rxe0) 10.77.0.2 fd77:a::2
#   link 1   host1 10.77.1.1 fd77:b::1  ----  eth1 (rxe1) 10.77.1.2 fd77:b::2
#
# The guest sees this machine's files read-only at their usual paths, so installed programs and
# the build run there. It caches them: restart it after a rebuild. Both sides can write to
# $GUEST_SHARE. The guest's own scratch space is /dev/shm, which is also its $TMPDIR.
#
# Settings: GUEST_MTU (4500), GUEST_TIMEOUT (seconds for one command, 120), GUEST_ACCEL (kvm or
# tcg), GUEST_KERNEL (a kernel metapackage), GUEST_CACHE (/var/cache/twinpath-guest).

INTEROP_DIR=$(realpath "${BASH_SOURCE[0]%/*}/..")
# shellcheck source=test/interop/lib/kernel.sh
source "$INTEROP_DIR/lib/kernel.sh"
# shellcheck source=test/support/cases.sh
source "$INTEROP_DIR/../support/cases.sh"

# shellcheck disable=SC2034  # for the tests; indexed by link
{
    HOST_IPV4=(10.77.0.1 10.77.1.1) HOST_IPV6=(fd77:a::1 fd77:b::1)
    GUEST_IPV4=(10.77.0.2 10.77.1.2) GUEST_IPV6=(fd77:a::2 fd77:b::2)
}
GUEST_SHARE=
guest_namespace=
guest_pid=

# Prints why no guest can run here, or nothing.
guest_obstacle() {
    local program
    [ "$(uname -m)" = x86_64 ] || { echo "the guest needs an x86-64 machine"; return; }
    ((EUID == 0)) || { echo "the guest's network needs root; run this with sudo"; return; }
    for program in apt-get qemu-system-x86_64 ip rdma cpio depmod xz; do
        command -v "$program" >/dev/null && continue
        echo "$program is missing; install what test/interop/packages lists"
        return
    done
    if [ ! -c /dev/net/tun ] || ! unshare --net true 2>/dev/null; then
        echo "cannot make taps in a network namespace; a container must be privileged"
    elif ! kernel_prepare >/dev/null; then
        echo "cannot download a kernel for the guest; run apt-get update"
    fi
}

# Boots the guest, which then runs until guest_stop or the end of the script. It takes over the
# EXIT trap, so a script that sets its own must call guest_stop there.
guest_start() {
    local kernel link
    kernel=$(kernel_prepare) || return
    trap guest_stop EXIT
    trap 'exit 130' INT TERM HUP
    GUEST_SHARE=$(mktemp -d -t twinpath-guest.XXXXXX)
    mkdir "$GUEST_SHARE/.jobs"
    mkfifo "$GUEST_SHARE"/.jobs/queue.{in,out}
    guest_namespace=${GUEST_SHARE##*/}
    ip netns add "$guest_namespace" || return
    in_host ip link set lo up
    in_host sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore'
    for link in 0 1; do guest_wire_link "$link" || return; done
    guest_launch "$kernel"
    if ! guest_await "$GUEST_SHARE/.jobs/ready" 300; then
        guest_stop
        return 1
    fi
    for link in 0 1; do
        in_guest sh -ec "ip address add ${GUEST_IPV4[link]}/24 dev eth$link
                         ip address add ${GUEST_IPV6[link]}/64 dev eth$link nodad" || return
        set_link_mtu "$link" "${GUEST_MTU:-4500}" || return
        in_guest rdma link add "rxe$link" type rxe netdev "eth$link" || return
    done
}

# Starts the guest, or else has the script's cases skipped with the reason.
guest_start_or_skip() {
    local obstacle
    obstacle=$(guest_obstacle)
    if [ -n "$obstacle" ]; then
        skip_remaining_cases "$obstacle"
    else
        guest_start || fail "the guest did not start"
    fi
}

# Also ends whatever in_host and spawn_in_host left running.
guest_stop() {
    if [ -n "$guest_namespace" ]; then
        {
            ip netns pids "$guest_namespace" | xargs -r kill -KILL || true
            [ -z "$guest_pid" ] || wait "$guest_pid" || true
        } 2>/dev/null
        ip netns delete "$guest_namespace" || true
    fi
    [ -z "$GUEST_SHARE" ] || rm -rf --one-file-system "$GUEST_SHARE"
    GUEST_SHARE='' guest_namespace='' guest_pid=''
}

# in_guest COMMAND...: runs it as root in $GUEST_SHARE, with no input, and passes on its output
# and status, which is 124 after GUEST_TIMEOUT. Several may run at once: `in_guest ... &`.
in_guest() {
    local job limit=${GUEST_TIMEOUT:-120} status=124
    job=$(mktemp "$GUEST_SHARE/.jobs/XXXXXXXX") || return
    echo "exec timeout --kill-after=5 $limit ${*@Q}" >"$job"
    # Opened for reading too, so that this cannot block if QEMU has gone.
    echo "$job" 1<>"$GUEST_SHARE/.jobs/queue.in"
    if guest_await "$job.status" $((limit + 15)); then status=$(<"$job.status"); fi
    [ ! -s "$job.out" ] || cat "$job.out"
    [ ! -s "$job.err" ] || cat "$job.err" >&2
    rm -f "$job" "$job".*
    return "$status"
}

# in_host COMMAND...: runs it at the host's end of the links.
in_host() { nsenter --net="/run/netns/$guest_namespace" "$@"; }

# The same in the background. $! is then the command itself.
spawn_in_host() { nsenter --net="/run/netns/$guest_namespace" "$@" & }

# linux_target up|down|erase|guid [OPTION...]: see guest/srp-target.
linux_target() {
    [ "$1" = guid ] || rm -f "$GUEST_SHARE/target-options"
    in_guest "$INTEROP_DIR/guest/srp-target" "$@"
}

# cut_link LINK: packets vanish both ways, and neither end loses its carrier.
cut_link() { in_host ip link set "tap$1" type bridge_slave isolated on; }
mend_link() { in_host ip link set "tap$1" type bridge_slave isolated off; }

# set_link_mtu LINK BYTES
set_link_mtu() {
    local device
    for device in host port tap; do in_host ip link set "$device$1" mtu "$2" || return; done
    in_guest ip link set "eth$1" mtu "$2" up
}

# hostN -- portN [switchN] tapN -- ethN. Two isolated ports of a switch cannot reach each other.
# Capture on tapN: there, packets are as the guest sees them.
guest_wire_link() {
    in_host ip -batch - <<LINK
link add switch$1 up type bridge mcast_snooping 0
link add host$1 type veth peer name port$1
tuntap add tap$1 mode tap
link set tap$1 master switch$1 up
link set port$1 master switch$1 up
link set port$1 type bridge_slave isolated on
address add ${HOST_IPV4[$1]}/24 dev host$1
address add ${HOST_IPV6[$1]}/64 dev host$1 nodad
link set host$1 up
LINK
}

# /dev/kvm alone proves little: some sandboxes have one that cannot boot a stock kernel.
guest_accelerator() {
    if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then echo kvm; else echo tcg; fi
}

guest_launch() {
    local kernel=$1 link nics=()
    local settings="GUEST_INIT=\"$INTEROP_DIR/guest/init\" GUEST_SHARE=\"$GUEST_SHARE\""
    for link in 0 1; do
        nics+=(-netdev "tap,id=link$link,ifname=tap$link,script=no,downscript=no,vnet_hdr=off"
            -device "virtio-net-pci,netdev=link$link,mac=52:54:00:77:0$link:02,romfile=")
    done
    # QEMU 7.2's emulation of cmpxchg16b can corrupt the flags, which panics a busy guest.
    spawn_in_host setpriv --pdeathsig KILL qemu-system-x86_64 \
        -accel "${GUEST_ACCEL:-$(guest_accelerator)}" -accel tcg -cpu max,-cx16 -smp 1 -m 2G \
        -nodefaults -display none -no-reboot -serial stdio \
        -kernel "$kernel"/boot/vmlinuz-* -initrd "$kernel/initrd" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off $settings GUEST_MODULES=\"$kernel\"" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$GUEST_SHARE,mount_tag=share,security_model=none" \
        -chardev "pipe,id=jobs,path=$GUEST_SHARE/.jobs/queue" \
        -device virtio-serial-pci -device virtserialport,chardev=jobs \
        "${nics[@]}" </dev/null >"$GUEST_SHARE/console.log" 2>&1
    guest_pid=$!
}

# guest_await FILE SECONDS: waits for the guest to write the file.
guest_await() {
    local deadline=$((SECONDS + $2))
    until [ -s "$1" ]; do
        if ((SECONDS > deadline)) || ! kill -0 "$guest_pid" 2>/dev/null; then
            echo "the guest does not answer; its console ends with:" >&2
            tail -n 30 "$GUEST_SHARE/console.log" >&2
            return 1
        fi
        sleep 0.03
    done
}
