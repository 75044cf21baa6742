# shellcheck shell=bash
# shellcheck disable=SC2154  # compare and stacks.sh set the variables
# SPDK's NVMe/TCP target and its own load generator, from the built tree in $spdk. Both keep their
# defaults, but for digests, which do what the ICRC does, and for doing without huge pages.
# Zero-copy sending is off, as SPDK has it on 127.0.0.1: within one host it only slows SPDK down.

readonly NQN=nqn.2026-01.invalid.twinpath:bench
declare -A spdk_target

spdk_configuration() {
    # shellcheck disable=SC2016  # jq's variables
    jq -n --arg nqn "$NQN" --arg address "${far[0]}" --arg store "$store" --arg image "$work/$stack.img" \
        --argjson mib "$LUN_MIB" '{subsystems: [
        {subsystem: "sock", config: [{method: "sock_impl_set_options",
            params: {impl_name: "posix", enable_zerocopy_send_server: false}}]},
        {subsystem: "bdev", config: [if $store == "mem"
            then {method: "bdev_malloc_create", params: {name: "disk", block_size: 512, num_blocks: ($mib * 2048)}}
            else {method: "bdev_aio_create", params: {name: "disk", block_size: 512, filename: $image}} end]},
        {subsystem: "nvmf", config: [
            {method: "nvmf_create_transport", params: {trtype: "TCP"}},
            {method: "nvmf_create_subsystem", params: {$nqn, allow_any_host: true}},
            {method: "nvmf_subsystem_add_ns", params: {$nqn, namespace: {bdev_name: "disk"}}},
            {method: "nvmf_subsystem_add_listener", params: {$nqn,
                listen_address: {trtype: "TCP", adrfam: "IPv4", traddr: $address, trsvcid: "4420"}}}]}]}'
}

is_listening() { "${at_target[@]}" ss -Hltn "src ${far[0]}:4420" | grep -q .; }

start_spdk() {
    require "$spdk/build/bin/nvmf_tgt" "$spdk/build/bin/spdk_nvme_perf" ss
    at_client+=(env "LD_LIBRARY_PATH=$spdk/build/lib") at_target+=(env "LD_LIBRARY_PATH=$spdk/build/lib")
    [ "$store" = mem ] || make_image
    spdk_configuration >"$work/$stack.json"
    start "${at_target[@]}" "$spdk/build/bin/nvmf_tgt" --no-huge --mem-size 1024 --no-pci --cpumask 1 \
        --disable-cpumask-locks --config "$work/$stack.json" --rpc-socket "$work/$stack.rpc"
    spdk_target[$stack]=$!
    at_end kill -CONT "$!"
    await is_listening
    # It polls without a pause, and would take a core from the other stacks.
    kill -STOP "${spdk_target[$stack]}"
    reach "$spdk/build/bin/spdk_nvme_perf" --no-huge -s 512 -c 2 -H -I -L \
        -r "trtype:TCP adrfam:IPv4 traddr:${far[0]} trsvcid:4420 subnqn:$NQN"
}

# run_spdk STACK WORKLOAD SECONDS: prints a result, as fio_result does.
run_spdk() {
    local command direction size depth bytes=4096 output
    mapfile -t command <<<"${client[$1]}"
    IFS=- read -r direction size depth <<<"$2"
    if [ "$size" = 1m ]; then bytes=1048576; else direction=rand$direction; fi
    kill -CONT "${spdk_target[$1]}"
    output=$("${command[@]}" -w "$direction" -o "$bytes" -q "$depth" -t "$3" 2>>"$work/log") ||
        die "spdk_nvme_perf failed:"$'\n'"$output$(tail "$work/log")"
    kill -STOP "${spdk_target[$1]}"
    awk -v seconds="$3" '$1 == "Total" { iops = $3 } $1 == "99.00000%" { p99 = $3 + 0 }
        END { if (!iops) exit 1; printf "{\"iops\": %s, \"ios\": %d, \"p99_us\": %s}\n", iops, iops * seconds, p99 }' \
        <<<"$output"
}
