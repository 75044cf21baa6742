# shellcheck shell=bash
# Debian's kernel leaves out siw, the software iWARP driver. It is built once, into the kernel's
# cache, from the source and headers of the same release.

# siw_build RELEASE: in an empty directory, where it leaves siw.ko.
siw_build() {
    local headers=usr/src/linux-headers-$1 deb
    local source_package=linux-source-${1%.*}
    apt-cache depends "linux-headers-$1" | grep -oE 'linux-(headers|kbuild)-[0-9].*' |
        xargs apt-get -qq -o APT::Sandbox::User=root download "$source_package" || return
    for deb in *.deb; do dpkg-deb --extract "$deb" . || return; done
    tar -xf "usr/src/$source_package.tar.xz" --strip-components=4 \
        "$source_package/drivers/infiniband/sw/siw" || return
    sed -i "s| /usr/src/| $PWD/usr/src/|" "$headers/Makefile"
    make -s -C "$headers" M="$PWD/siw" CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules &&
        mv siw/siw.ko .
}

# Loads siw in the guest, or says why it cannot.
siw_load() {
    local kernel
    ! in_guest modprobe -q siw || return 0
    kernel=$(kernel_prepare) || return
    (
        flock 9
        [ ! -s "$kernel/siw.ko" ] || exit 0
        scratch=$(mktemp -d) || exit
        trap 'rm -rf "$scratch"' EXIT
        cd "$scratch" && siw_build "$(ls "$kernel/lib/modules")" && mv siw.ko "$kernel"
    ) 9>"$kernel.lock" || {
        echo "the guest's kernel has no siw, and it could not be built from the kernel's source"
        return 1
    }
    # The guest's view of the cache may be older than the file.
    cp "$kernel/siw.ko" "$GUEST_SHARE"
    in_guest sh -c "modprobe -a iw_cm libcrc32c && { [ -d /sys/module/siw ] || insmod siw.ko; }"
}
