# shellcheck shell=bash
# Unpacks the distribution's kernel into a cache, without installing it, and builds an initramfs
# whose only job is to mount this machine's files as the guest's root.

# The first of these that apt knows. Debian 12 has the first two, and Ubuntu the third.
kernel_metapackage() {
    local package
    for package in ${GUEST_KERNEL:-linux-image-6.12-amd64 linux-image-amd64 linux-image-generic}; do
        if apt-cache depends "$package" 2>/dev/null | grep -q 'Depends: linux-image'; then
            echo "$package"
            return
        fi
    done
    return 1
}

# Ubuntu keeps the modules in packages of their own.
kernel_packages() {
    apt-cache depends --recurse --important "$1" |
        grep -E '^linux-(image|modules|modules-extra)-[0-9]+\.[0-9]+\.[0-9]'
}

kernel_unpack() {
    local deb
    kernel_packages "$1" | xargs apt-get -qq -o APT::Sandbox::User=root download busybox-static ||
        return
    mkdir -p usr/bin usr/lib
    ln -s usr/bin usr/lib .
    for deb in *.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink || return
        rm "$deb"
    done
    depmod -b . "$(ls lib/modules)"
}

kernel_build_initramfs() {
    local order path
    mkdir -p initramfs/{bin,host,modules}
    cp bin/busybox initramfs/bin/
    modprobe -d "$PWD" -S "$(ls lib/modules)" -a --show-depends virtio_pci 9pnet_virtio 9p |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}' | nl -nrz -w2 |
        while read -r order path; do
            case $path in
                *.zst) zstd -dc "$path" ;;
                *) xz -dcf "$path" ;;
            esac >"initramfs/modules/$order.ko" || exit
        done || return
    cat >initramfs/init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*.ko; do insmod $module; done
mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144,cache=loose,ro host /host
exec switch_root /host /bin/bash "$GUEST_INIT"
INIT
    chmod +x initramfs/init
    (cd initramfs && find . | cpio --quiet -o -H newc) >initrd.new && mv initrd.new initrd
}

# Prints the directory that holds boot/vmlinuz-*, lib/modules and initrd.
kernel_prepare() {
    local cache=${GUEST_CACHE:-/var/cache/twinpath-guest}/${GUEST_KERNEL:-default}
    mkdir -p "$cache" || return
    (
        flock 9
        cd "$cache" || exit
        [ ! -s initrd ] || exit 0
        rm -rf bin boot initramfs lib usr
        package=$(kernel_metapackage) && kernel_unpack "$package" && kernel_build_initramfs
    ) 9>"$cache.lock" >&2 && echo "$cache"
}
