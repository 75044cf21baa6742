# shellcheck shell=bash
# shellcheck disable=SC2154  # support.sh sets the variables
# Two hosts, in network namespaces, and what goes wrong between them.

# Leaves the commands that enter them in $at_target and $inside. Link N runs from nearN to farN.
wire_two_hosts() {
    local number
    prepare
    make_namespace
    at_target=("${inside[@]}")
    make_namespace
    for number in 0 1; do
        "${at_target[@]}" ip link add "far$number" mtu 9000 up type veth \
            peer name "near$number" mtu 9000 netns "$served"
        # A veth passes a batch of packets whatever its MTU.
        "${inside[@]}" ip link set "near$number" gso_max_segs 1 up
    done
}

serve_far_target() {
    local inside=("${at_target[@]}")
    serve_inside target --lun mem:32M --allow any "$@"
}

give_each_link_a_subnet() {
    local number
    for number in 0 1; do
        "${inside[@]}" ip address add "10.9.$number.1/24" dev "near$number"
        "${at_target[@]}" ip address add "10.9.$number.2/24" dev "far$number"
    done
    serve_far_target --listen 10.9.0.2 --listen 10.9.1.2
    serve_inside attach --path 10.9.0.2 --path 10.9.1.2 --nbd nbd --policy round-robin
    await_status '.disks[0].state == "healthy"'
}

a_smaller_mtu_of_the_target_is_negotiated() {
    wire_two_hosts
    "${at_target[@]}" ip link set far1 mtu 1500
    give_each_link_a_subnet
    expect_status '[.disks[0].paths[].mtu] == [4096, 1024]'
    disk_io -c 'write -P 1 0 4M' -c 'read -P 1 0 4M'
}
run_case a_smaller_mtu_of_the_target_is_negotiated

# The stall timeout is too long to be what helps. $1 is the direction of the I/O.
a_path_whose_mtu_is_lowered_returns_with_that() {
    wire_two_hosts
    give_each_link_a_subnet
    "${at_target[@]}" ip link set far0 mtu 1500
    disk_io -c "$1 0 8M"
    await_status '[.disks[0].paths[] | [.mtu, .failures]] == [[1024, 1], [4096, 0]]'
}
run_case a_path_whose_mtu_is_lowered_returns_with_that read
run_case a_path_whose_mtu_is_lowered_returns_with_that write

# Neither route shows the narrow port, and with its default offloads a veth passes any batch.
a_narrow_port_of_a_virtual_switch_is_found_at_login() {
    wire_two_hosts
    "${at_target[@]}" ip -batch - <<'END'
link add switch up type bridge
link set far0 master switch mtu 1500
link set switch mtu 9000
address add 10.9.0.2/24 dev switch
END
    "${inside[@]}" ip link set near0 gso_max_segs 64
    "${inside[@]}" ip address add 10.9.0.1/24 dev near0
    serve_far_target --listen 10.9.0.2
    serve_inside attach --path 10.9.0.2 --nbd nbd --connect-timeout 15s
    expect_status '.disks[0].paths[0].mtu == 1024'
}
run_case a_narrow_port_of_a_virtual_switch_is_found_at_login

subnet_findings_are() {
    "${inside[@]}" twinpath doctor --json "${both_paths[@]}" |
        json_is "[.checks[] | select(.check | startswith(\"subnet\"))] | length == 2 and all($1)"
}

# The arguments are the start of each address, and the length of the prefix.
interfaces_in_one_subnet_each_carry_their_own_path() {
    local number quickly=()
    [[ $1 != *:* ]] || quickly=(nodad)
    wire_two_hosts
    "${at_target[@]}" ip link add switch mtu 9000 up type bridge
    for number in 0 1; do
        "${at_target[@]}" ip link set "far$number" master switch
        "${at_target[@]}" ip address add "${1}2$number/$2" dev switch "${quickly[@]}"
        "${inside[@]}" ip address add "${1}1$number/$2" dev "near$number" "${quickly[@]}"
    done
    both_paths=(--path "${1}10,${1}20" --path "${1}11,${1}21")
    "${inside[@]}" sysctl -qw net.ipv4.conf.all.{arp_ignore=1,arp_announce=2,rp_filter=2}
    serve_far_target --listen "${1}20" --listen "${1}21"
    serve_inside attach "${both_paths[@]}" --nbd nbd
    await_status '.disks[0].state == "healthy"'
    if [[ $1 != *:* ]]; then
        subnet_findings_are '.result == "ok"'
        "${inside[@]}" sysctl -qw net.ipv4.conf.all.arp_ignore=0
        subnet_findings_are '.result == "warning" and (.advice | contains("arp_ignore=1"))'
        "${inside[@]}" sysctl -qw net.ipv4.conf.all.arp_ignore=1
    fi
    for number in 0 1; do
        "${at_target[@]}" ip link set "far$number" nomaster
        await_status ".disks[0].paths[$number].state == \"failed\""
        disk_io -c 'write -P 1 0 1M' -c 'read -P 1 0 1M'
        "${at_target[@]}" ip link set "far$number" master switch
        await_status '.disks[0].state == "healthy"'
    done
}
run_case interfaces_in_one_subnet_each_carry_their_own_path 10.9.0. 24
run_case interfaces_in_one_subnet_each_carry_their_own_path fd09:: 64

# The near host is a container, and the far one its host, which rewrites the container's address.
hide_the_near_host_by_nat() {
    command -v nft >/dev/null || skip "nft is missing"
    wire_two_hosts
    "${inside[@]}" ip address add 10.9.0.1/24 dev near0
    "${inside[@]}" ip route add default via 10.9.0.2
    "${at_target[@]}" ip address add 10.9.0.2/24 dev far0
    "${at_target[@]}" ip address add 10.9.7.2/32 dev lo
    "${at_target[@]}" nft -f - <<'END' || skip "this kernel has no NAT"
table ip nat {
    chain input { type nat hook input priority 100; ip saddr 10.9.0.1 snat to 10.9.0.77; }
}
END
}

nat_is_recognised() {
    hide_the_near_host_by_nat
    local attach=("${inside[@]}" twinpath attach --nbd nbd --state-dir state --path 10.9.7.2)
    refuses 1 "looks like a container's address" "${attach[@]}" --connect-timeout 1500ms
    serve_far_target --listen 10.9.7.2
    refuses 1 "NAT lies on the way: what 10.9.0.1:4791 sends to 10.9.7.2:4791 arrives from 10.9.0.77" \
        "${attach[@]}" --connect-timeout 1500ms
    refuses 1 "NAT lies on the way" "${attach[@]}" --target-id 0123456789abcdef --connect-timeout 3s
    exits_with 1 "${inside[@]}" twinpath doctor --path 10.9.7.2 --connect-timeout 1500ms --json >doctor.json
    json_is 'any(.checks[]; (.detail | contains("NAT")) and (.advice | contains("--network host")))' doctor.json
}
run_case nat_is_recognised

damage_is_not_taken_for_nat() {
    start_both
    twinpath fault hca0 corrupt 100% out
    twinpath fault hca0 qp-error
    await_status '.disks[0].paths[0].reason | contains("no answer")'
    target_status_is '.hcas[0].counters.icrc_errors > 0'
    expect_status '.disks[0].paths[0].reason | contains("NAT lies") | not'
}
run_case damage_is_not_taken_for_nat
