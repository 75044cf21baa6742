# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # run and support.sh set the variables; inner shells expand theirs
# Files and mounts for a user with no privilege.

prepare_rootless() {
    [ -c /dev/fuse ] || skip "it needs /dev/fuse"
    ((EUID == 0)) || [ -w /dev/fuse ] || skip "it needs to open /dev/fuse"
    command -v fusermount3 fuse2fs >/dev/null || skip "fusermount3 or fuse2fs is missing"
    prepare
    mkdir m dev
    export XDG_RUNTIME_DIR=$work XDG_STATE_HOME=$work TMPDIR=$work
}

# as_user SCRIPT: with a /dev/fuse of its own that is open to all, as udev makes it, and with
# namespaces whose end takes any mount and process with it. It fails if it leaves a mount.
as_user() {
    local script
    script="set -eo pipefail; $(declare -f wait_until exits_with fail); $1"'
        ! grep "$PWD" /proc/self/mounts | grep fuse'
    if ((EUID != 0)); then
        timeout 100 bash -c "$script"
        return
    fi
    export -f without_privilege
    work=$work timeout -s KILL 100 unshare --mount --pid --fork --kill-child --mount-proc bash -ec '
        mount -t tmpfs tmpfs dev && cp -a /dev/fuse dev/ && chmod 666 dev/fuse && mount --bind dev/fuse /dev/fuse
        without_privilege bash -c "$0"; exit' "$script"
}

image_has() { debugfs -R "cat $2" "$1" 2>/dev/null | cmp - "$3"; }

image_is_clean() {
    e2fsck -fn "$1"
    dumpe2fs -h "$1" | grep -E 'Filesystem state: +clean$'
}

a_file_needs_no_privilege() {
    prepare_rootless
    head -c 1M /dev/urandom >data
    as_user "twinpath lab --lun disk.img --size 4M --file lun --run 'dd if=data of=lun conv=notrunc'"
    cmp -n 1M data disk.img
    [ ! -e lun ]
}
run_case a_file_needs_no_privilege

# The command leaves a process behind in the mount.
a_mount_needs_no_privilege() {
    prepare_rootless
    head -c 4M /dev/urandom >data
    as_user "twinpath lab --lun disk.img --size 32M --mount m --mkfs ext4 --run '
        twinpath fault hca0 cut && cp data m/ && cd m && { setsid sleep 5 <data >/dev/null 2>&1 & }'"
    image_has disk.img data data
    image_is_clean disk.img
    as_user "twinpath lab --lun disk.img --read-only --mount m --run 'cmp data m/data && sync m && ! touch m/new &&
        findmnt -no VFS-OPTIONS m | grep ^ro,'"
}
run_case a_mount_needs_no_privilege

# fuse2fs alone would ignore both of these, as sync(1) opens only for reading.
every_fsync_of_a_users_mount_reaches_the_target() {
    prepare_rootless
    echo kept >data
    cat >steps <<'END'
set -e
cp data m/new && sync m/new && cp disk.img after-file.img
mv m/new m/renamed && sync m && cp disk.img after-directory.img
twinpath fault target medium-error
! sync m
END
    as_user "exits_with 1 twinpath lab --lun disk.img --size 32M --mount m --mkfs ext4 --run 'sh steps && touch passed'"
    [ -e passed ]
    image_has after-file.img new data
    image_has after-directory.img renamed data
    # That copy is what a crash would have left.
    as_user "twinpath lab --lun after-directory.img --mount m --run 'cmp data m/renamed'"
    image_is_clean after-directory.img
}
run_case every_fsync_of_a_users_mount_reaches_the_target

# Each of these goes wrong in fuse2fs alone.
a_users_mount_keeps_bytes_names_and_modes() {
    prepare_rootless
    head -c 100000 /dev/urandom >data
    chmod 754 data
    touch m/.gitkeep
    cat >steps <<'END'
set -e
cp -p data m/
fallocate --punch-hole --offset 0 --length 100 m/data && dd if=/dev/zero of=data bs=100 count=1 conv=notrunc
touch "m/$(printf %0256d 1)" 2>&1 | grep 'name too long'
(umask 0 && mkdir m/open)
[ "$(stat -c %a m/data m/open | xargs)" = '754 777' ]
END
    as_user "twinpath lab --lun disk.img --size 32M --mount m --mkfs ext4 --run 'sh steps'"
    image_has disk.img data data
    image_is_clean disk.img
}
run_case a_users_mount_keeps_bytes_names_and_modes

a_users_mount_outlasts_restarts_and_refuses_to_go_while_busy() {
    prepare_rootless
    echo "$net" >data
    as_user '
        net=$(<data)
        start() { twinpath "$@" >"$1.out" & wait_until 20 grep -q ^ready "$1.out"; }
        attach=(attach --path "$net.11,$net.21" --mount m --mkfs ext4 --control "$TWINPATH_CONTROL")
        start target --listen "$net.21" --lun disk.img --size 32M --control target.control
        target=$!
        start "${attach[@]}"
        exec 3>m/data
        twinpath restart 3>&-
        kill -KILL $! && rm attach.out
        start "${attach[@]}" 3>&-
        cat data >&3
        exits_with 1 twinpath detach 3>&- 2>refusal
        exec 3>&-
        fusermount3 -u m
        twinpath export add --disk 0 --mount m
        cmp data m/data
        twinpath detach && wait $!
        kill "$target" && wait "$target"'
    grep 'is busy' refusal
    image_has disk.img data data
    image_is_clean disk.img
}
run_case a_users_mount_outlasts_restarts_and_refuses_to_go_while_busy

what_a_user_cannot_mount_is_explained() {
    prepare_rootless
    as_user '
        exits_with 1 twinpath lab --mount m --mkfs xfs --run true 2>xfs
        exits_with 1 twinpath lab --mount m --block --mkfs ext4 --run true 2>block
        exits_with 1 twinpath lab --mount m --mkfs ext4 --mount-options nonsense --run true 2>option
        exits_with 1 setpriv --no-new-privs twinpath lab --file lun --run true 2>privileges'
    grep no-new-privileges privileges
    grep 'only ext4' xfs
    grep 'needs root' block
    grep 'unknown option.*nonsense' option
}
run_case what_a_user_cannot_mount_is_explained

a_container_without_fuse_is_told_what_it_needs() {
    need_root
    prepare
    mkdir m
    local place
    export -f without_privilege
    for place in '--mount m --mkfs ext4' '--file lun'; do
        work=$work refuses 1 "--device /dev/fuse" unshare --mount bash -ec \
            "mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3; without_privilege twinpath lab $place --run true"
    done
}
run_case a_container_without_fuse_is_told_what_it_needs

the_worked_example_runs_without_privilege_and_notices_lost_writes() {
    prepare_rootless
    command -v sqlite3 >/dev/null || skip "sqlite3 is missing"
    examples_of "$checkout/docs/ci.md" plain >example
    as_user 'bash -e example'
    [ -s acknowledged ]
    grep 'failures="0"' reports/write.xml
    grep 'failures="0"' reports/verify.xml
    grep -c '<svg' reports/write.html
    examples_of "$checkout/docs/ci.md" fails | grep ^printf >example
    as_user 'bash -e example; ! ./job lossy.scenario || fail "the job passed"'
    grep -q 'lose-write' reports/write.html
    grep -hA1 'name="the command succeeds' reports/*.xml | grep '<failure'
}
run_case the_worked_example_runs_without_privilege_and_notices_lost_writes
