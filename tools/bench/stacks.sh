# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh and compare set the variables
# The stacks that compare measures. A stack is named KIND[@NETWORK][+VARIANT]. Each kind has a
# function that starts it, and sets client[STACK] to the lines of the command that reaches it.

readonly LUN_MIB=256
declare -A client is_started
stacks_started=0

# need STACK: starts it, with a store and addresses of its own.
need() {
    local stack=$1 base=${1%+*} variant='' network=loopback at_client=() at_target=() options=() near far
    [ -z "${is_started[$stack]:-}" ] || return 0
    is_started[$stack]=$((++stacks_started))
    [[ $stack != *+* ]] || variant=${stack#*+}
    [[ $base != *@* ]] || network=${base#*@}
    join_by "$network"
    case $variant in
        epoll) at_client+=(env TWINPATH_IO=epoll) at_target+=(env TWINPATH_IO=epoll) ;;
        plain) options=(--plain-roce) ;;
    esac
    "start_${base%@*}"
}

# Sets two addresses in each of $near and $far, and the commands that run a program at either end.
join_by() {
    local number=${is_started[$stack]} link space=twinpath-bench-$$-${is_started[$stack]} end
    if [ "$1" = loopback ]; then
        near=("127.78.$((($$ + number) % 250))."{11,12}) far=("127.78.$((($$ + number) % 250))."{1,2})
        return
    fi
    for end in near far; do
        ip netns add "$space-$end"
        at_end ip netns delete "$space-$end"
    done
    for link in 0 1; do
        ip -n "$space-near" link add "near$link" mtu "$1" up type veth peer name "far$link" mtu "$1" netns "$space-far"
        ip -n "$space-near" address add "10.78.$link.11/24" dev "near$link"
        ip -n "$space-far" address add "10.78.$link.1/24" dev "far$link"
        ip -n "$space-far" link set "far$link" up
    done
    near=(10.78.{0,1}.11) far=(10.78.{0,1}.1)
    at_client=(nsenter "--net=/run/netns/$space-near") at_target=(nsenter "--net=/run/netns/$space-far")
}

reach() { client[$stack]=$(printf '%s\n' "${at_client[@]}" "$@"); }
reach_by_fio() { reach fio --name=bench --thread --output-format=json "$@"; }
reach_by_nbd() { reach_by_fio --ioengine=nbd --uri="nbd+unix:///?socket=$work/${is_started[$stack]}.sock"; }
reach_by_device() { reach_by_fio --ioengine=libaio --direct=1 --filename="$1"; }

make_image() { truncate -s "${LUN_MIB}M" "$work/$stack.img"; }

# start_target LINK mem|file
start_target() {
    local lun=mem:${LUN_MIB}M launcher=("${at_target[@]}")
    [ "$2" = mem ] || { make_image; lun=$work/$stack.img; }
    serve target --link "$1" --threads "$threads" --listen "${far[0]}" --listen "${far[1]}" --lun "$lun" \
        --allow "${near[0]}" --allow "${near[1]}" --control "$work/$stack.target" --state-dir "$work/$stack.state"
}

start_engine() {
    require_engine
    start_target "$@"
    reach_by_fio --ioengine="external:$engine" --link="$1" --threads="$threads" "${options[@]}" \
        --paths="${near[0]},${far[0]} ${near[1]},${far[1]}" --state_dir="$work/$stack.state"
}
start_roce() { start_engine roce "$store"; }
start_shm() { start_engine shm file; }

start_attach() {
    # shellcheck disable=SC2034  # for serve
    local launcher=("${at_client[@]}")
    start_target roce file
    serve attach --path "${near[0]},${far[0]}" --path "${near[1]},${far[1]}" --threads "$threads" \
        --state-dir "$work/$stack.state" --control "$work/$stack.attach" "${options[@]}" "$@"
}

start_nbd() {
    start_attach --nbd "$work/${is_started[$stack]}.sock"
    reach_by_nbd
}

start_block() {
    start_attach --block --block-driver fuse
    reach_by_device "$(sed -n 's/^ready.* device=\([^ ]*\).*/\1/p' "$work/log" | tail -n 1)"
}

start_mmap() {
    make_image
    reach_by_fio --ioengine=mmap --filename="$work/$stack.img" --invalidate=0
}

start_nbdkit() {
    require nbdkit
    make_image
    start nbdkit --foreground --unix "$work/${is_started[$stack]}.sock" file "$work/$stack.img"
    await test -S "$work/${is_started[$stack]}.sock"
    reach_by_nbd
}

start_fuse() {
    local server=${twinpath%/*}/tools/bench/bare-fuse device
    require "$server" losetup
    make_image
    touch "$work/fuse.file"
    start "$server" "$work/$stack.img" "$work/fuse.file"
    await test -s "$work/fuse.file"
    device=$(losetup --find --show --direct-io=on "$work/fuse.file")
    at_end detach_loop "$device"
    reach_by_device "$device"
}

detach_loop() {
    losetup --detach "$1"
    # udev may still have it open, and the file cannot be unmounted until it lets go.
    (await test ! -e "/sys/block/${1##*/}/loop")
}

# run_fio STACK OPTION...
run_fio() {
    local command
    mapfile -t command <<<"${client[$1]}"
    "${command[@]}" "${@:2}" 2>>"$work/log" || die "fio failed on $1:"$'\n'"$(tail "$work/log")"
}

# Writes every block, so that no stack is timed on a disk that holds nothing.
fill() {
    if [[ $1 == spdk* ]]; then
        run "$1" write-1m-8 1 >/dev/null
    else
        run_fio "$1" --rw=write --bs=1m --verify=crc32c --verify_state_save=0 >/dev/null
    fi
}

# run STACK WORKLOAD SECONDS: prints a result.
run() {
    local options
    if [[ $1 == spdk* ]]; then
        run_spdk "$@"
        return
    fi
    mapfile -t options < <(workload_options "$2")
    run_fio "$1" "${options[@]}" --runtime="$3" | fio_result
}
