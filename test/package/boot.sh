# shellcheck shell=bash
# shellcheck disable=SC2154  # fresh-root sets the variables
# `fresh-root boot`. The machine has no network: it serves three LUNs to itself.
#
#   own      a ublk device that its attach mounts
#   listed   a loop device, whose partition fstab mounts
#   late     the same on ublk, from a target that only the trial starts

readonly BOOT_SECONDS=1800 LUNS=(own listed late) PARTITION_OFFSET=$((1 << 20))

# configure NAME LINE...
configure() { printf '%s\n' "${@:2}" >"$root/etc/twinpath/$1.conf"; }

lun_section() { printf '[lun /var/lib/twinpath/%s.img]\nsize = 64M\n' "$1"; }

make_partitioned_lun() {
    in_root "cd /var/lib/twinpath
             truncate -s 64M $1.img
             echo $((PARTITION_OFFSET / 512)) | sfdisk -q $1.img
             mkfs.ext4 -q -L $1 -E offset=$PARTITION_OFFSET $1.img 63M"
    echo "LABEL=$1 /mnt/$1 ext4 _netdev,nofail,x-systemd.device-timeout=infinity" >>"$root/etc/fstab"
}

configure_machine() {
    local examples=$root/usr/share/doc/twinpath/examples
    mkdir -p "$root"/{etc/twinpath,mnt/{own,listed,late}}
    install -d -m 700 "$root/var/lib/twinpath"
    configure local "$(grep '^listen' "$examples/target.conf")" "$(lun_section own)" "$(lun_section listed)"
    configure slow 'listen = 127.0.0.32' "$(lun_section late)"
    configure own 'mount = /mnt/own' 'mkfs = ext4' 'block-driver = ublk' "$(<"$examples/attach.conf")"
    configure listed 'disk = 1' block 'block-driver = fuse' 'control = /run/listed.control' \
        'connect-timeout = 30s' 'path = 127.0.0.21, 127.0.0.12'
    configure late block 'block-driver = ublk' 'path = 127.0.0.31, 127.0.0.32'
    : >"$root/etc/fstab"
    make_partitioned_lun listed
    make_partitioned_lun late
    cp "$root/tmp/package.deb" "$root/root/"

    install "$checkout/test/package/trial" "$root/usr/local/bin/trial"
    cat >"$root/etc/systemd/system/trial.service" <<'UNIT'
[Unit]
After=multi-user.target remote-fs.target twinpath-attach@own.service
After=mnt-listed.mount
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=oneshot
ExecStart=/usr/local/bin/trial
StandardOutput=tty
TTYPath=/dev/ttyS1
[Install]
WantedBy=multi-user.target
UNIT
    in_root 'systemctl --quiet enable twinpath-target@local twinpath-attach@{own,listed,late} trial'
}

# With -icount its clock follows the work that it has done, so a busy host causes no timeouts.
boot_machine() {
    mkfs.ext4 -q -d "$root" "$scratch/root.img" 2G >/dev/null
    timeout --foreground $BOOT_SECONDS qemu-system-x86_64 -accel tcg -icount shift=1 -cpu max -m 1G \
        -nodefaults -display none -no-reboot -serial "file:$scratch/console" -serial "file:$scratch/trial" \
        -drive "file=$scratch/root.img,format=raw,if=virtio,cache=unsafe" \
        -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
        -append 'root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off systemd.journald.forward_to_console=1'
}

machine_failed() { die "$1; its console ends:"$'\n'"$(tail -n 80 "$scratch/console")"; }

# What the trial left unsynced must have reached the LUN, before a clean unmount.
check_lun() {
    local image=$scratch/$1.img
    debugfs -R "dump /var/lib/twinpath/$1.img $image" "$scratch/root.img" 2>/dev/null
    [ "$1" = own ] || image+="?offset=$PARTITION_OFFSET"
    dumpe2fs -h "$image" >"$scratch/superblock" 2>/dev/null
    ! grep -q needs_recovery "$scratch/superblock" || machine_failed "'$1' was not unmounted"
    e2fsck -fn "$image"
    debugfs -R 'cat last' "$image" 2>/dev/null | cmp - "$root/usr/bin/twinpath" ||
        machine_failed "'$1' lacks what was written last"
}

try_services() {
    local lun
    command -v qemu-system-x86_64 >/dev/null || die "QEMU is missing; run tools/setup test"
    echo "== Installing systemd and a kernel"
    in_root 'DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install \
                 systemd-sysv udev kmod e2fsprogs fdisk fio linux-image-6.12-cloud-amd64 >/dev/null'
    configure_machine
    echo "== Booting"
    boot_machine || machine_failed "the machine did not power off within $BOOT_SECONDS s"
    cat "$scratch/trial"
    grep -q '^The trial passed' "$scratch/trial" || machine_failed "the trial failed"
    ! grep -aE 'ordering cycle|Failed unmounting /mnt|twinpath.*timed out\. Killing' "$scratch/console" ||
        machine_failed "it did not start and stop in good order"
    sed -n '/no request may fail from here on/,$p' "$scratch/console" >"$scratch/after-recovery"
    grep -qa 'Power down' "$scratch/after-recovery" || machine_failed "the console lacks the shutdown"
    ! grep -a 'I/O error' "$scratch/after-recovery" || machine_failed "I/O failed"
    ! grep -aE 'WARNING: CPU|BUG:' "$scratch/console" || machine_failed "the kernel complains"
    sed -n '/Unmounted.*\/mnt\/listed/,$p' "$scratch/after-recovery" |
        grep -a 'Stopping.*Twinpath disk listed' >/dev/null ||
        machine_failed "the attach was stopped before its file system was unmounted"
    for lun in "${LUNS[@]}"; do check_lun "$lun"; done
}
