# shellcheck shell=bash
# shellcheck disable=SC2154  # fresh-root sets the variables
# `fresh-root boot`. The machine has no network: it serves two LUNs to itself. One is mounted by its
# attach, and the other by fstab.

readonly BOOT_SECONDS=600 LUNS=(own listed)

configure_machine() {
    local examples=$root/usr/share/doc/twinpath/examples lun
    mkdir -p "$root"/{etc/twinpath,mnt/own,mnt/listed}
    install -d -m 700 "$root/var/lib/twinpath"
    {
        grep '^listen' "$examples/target.conf"
        for lun in "${LUNS[@]}"; do printf '[lun /var/lib/twinpath/%s.img]\nsize = 64M\n' "$lun"; done
    } >"$root/etc/twinpath/local.conf"
    printf '%s\n' 'mount = /mnt/own' 'mkfs = ext4' | cat - "$examples/attach.conf" >"$root/etc/twinpath/own.conf"
    printf '%s\n' 'disk = 1' block 'connect-timeout = 30s' 'path = 127.0.0.21, 127.0.0.12' \
        >"$root/etc/twinpath/listed.conf"
    mkfs.ext4 -q -L listed "$root/var/lib/twinpath/listed.img" 64M >/dev/null
    echo 'LABEL=listed /mnt/listed ext4 _netdev,x-systemd.requires=twinpath-attach@listed.service' >"$root/etc/fstab"

    install "$checkout/test/package/trial" "$root/usr/local/bin/trial"
    cat >"$root/etc/systemd/system/trial.service" <<'UNIT'
[Unit]
After=twinpath-attach@own.service remote-fs.target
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
    in_root 'systemctl --quiet enable twinpath-target@local twinpath-attach@own twinpath-attach@listed trial'
}

boot_machine() {
    mkfs.ext4 -q -d "$root" "$scratch/root.img" 2G >/dev/null
    timeout --foreground $BOOT_SECONDS qemu-system-x86_64 -accel tcg -cpu max -m 1G -nic none -display none \
        -no-reboot -serial "file:$scratch/console" -serial "file:$scratch/trial" \
        -drive "file=$scratch/root.img,format=raw,if=virtio" \
        -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
        -append 'root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off systemd.journald.forward_to_console=1'
}

machine_failed() { die "$1; its console ends:"$'\n'"$(tail -n 80 "$scratch/console")"; }

# What the trial left unsynced must have reached the LUN, before a clean unmount.
check_lun() {
    local image=$scratch/$1.img
    debugfs -R "dump /var/lib/twinpath/$1.img $image" "$scratch/root.img" 2>/dev/null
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
                 systemd-sysv udev kmod e2fsprogs linux-image-cloud-amd64 >/dev/null'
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
    for lun in "${LUNS[@]}"; do check_lun "$lun"; done
}
