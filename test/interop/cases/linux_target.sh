# shellcheck shell=bash
# Our initiator and Linux's target (ib_srpt and LIO), while nothing breaks.

discovers_the_target_by_address() {
    use_linux_target
    attach "${BOTH_PATHS[@]}"
    await_status attach '[.disks[].paths[].state] == ["active", "active", "active", "active"]'
    holds attach "[.controllers[].ioc_guid] | unique == [\"$(linux_target guid)\"]"
    holds attach '[.disks[] | [.lun, .block_size, .size, .vendor, .fence]] | sort ==
        [[0, 512, 16777216, "LIO-ORG", "drain"], [1, 4096, 16777216, "LIO-ORG", "drain"]]'
    stop attach
    prints 'Linux SRP target.*LIO-ORG' twinpath discover --path "$PATH0"
}

logs_in_to_a_given_target_id() {
    use_linux_target
    attach --path "$PATH0" --target-id "$(linux_target guid)" --capture "$WORK/pcap"
    round_trip "$NBD" /dev/shm/lun0 64K
    stop attach
    (($(count_packets "$WORK/pcap" 'infiniband.mad.mgmtclass == 7') > 0))
    (($(count_packets "$WORK/pcap" 'infiniband.mad.mgmtclass == 6') == 0))
}

# transfers LUN SIZE...
transfers() {
    local size
    use_linux_target
    attach "${BOTH_PATHS[@]}" --policy round-robin --disk "$1"
    await_paths
    for size in "${@:2}"; do round_trip "$NBD" "/dev/shm/lun$1" "$size"; done
    holds attach "[.disks[] | select(.lun == $1).paths[] | .reads + .writes > 0] == [true, true]"
    holds attach '[.hcas[] | .dma_mappings + .dma_faults] == [0, 0]'
    stop attach
}

transfers_over_ipv6() {
    use_linux_target
    attach --path "${HOST_IPV6[0]},${GUEST_IPV6[0]}" --path "${HOST_IPV6[1]},${GUEST_IPV6[1]}"
    await_paths
    round_trip "$NBD" /dev/shm/lun0 512
    round_trip "$NBD" /dev/shm/lun0 1M
}

# The target fetches each descriptor of a write with an RDMA READ of its own.
sends_indirect_descriptors() {
    local page_read='infiniband.bth.opcode == 12 && infiniband.reth.dmalen == 4096'
    use_linux_target
    attach --path "$PATH0" --max-segment 4K --capture "$WORK/pcap"
    round_trip "$NBD" /dev/shm/lun0 2M
    stop attach
    (($(count_packets "$WORK/pcap" "$page_read") >= 512))
}

# finds_the_path_mtu OUR_LINK_MTU LINUX_LINK_MTU ROCE_MTU
finds_the_path_mtu() {
    use_linux_target
    defer set_link_mtu 0 4500
    set_link_mtu 0 "$2"
    in_host ip link set host0 mtu "$1"
    attach --path "$PATH0"
    round_trip "$NBD" /dev/shm/lun0 256K
    holds attach ".disks[0].paths[0].mtu == $3"
}

# A GID-named port has ACLs of initiator port IDs. The other cases use GUID-named ports.
passes_an_acl_of_initiator_ids() {
    local own_id chosen_id=0123456789abcdef0123456789abcdef
    own_id=$(twinpath discover --path "$PATH0" --print-ids)
    use_linux_target --names gid --allow "$own_id" --allow $chosen_id --lun 16M
    refuses "denies access.*; add initiator port ID [0-9a-f]{32} to its ACL" \
        twinpath discover --path "$PATH1" --connect-timeout 3s
    attach --path "$PATH0" --path "$PATH1,initiator-id=$chosen_id"
    await_paths
    round_trip "$NBD" /dev/shm/lun0 64K
    stop attach
    prints LIO-ORG twinpath discover --path "$PATH1" --initiator-id $chosen_id
}

explains_each_refusal() {
    local discover=(twinpath discover --connect-timeout 3s --path)
    use_linux_target
    refuses 'nothing listens on that port; check the port' "${discover[@]}" "$PATH0:5556"
    refuses 'does not have the port ID.*; correct --target-id' \
        "${discover[@]}" "$PATH0" --target-id "$OUR_GUID"
    refuses 'answer.*; ' "${discover[@]}" "${HOST_IPV4[0]},${GUEST_IPV4[0]}0"
    defer linux_target down
    in_guest sh -c 'echo 0 | tee /sys/kernel/config/target/srpt/*/tpgt_1/enable'
    refuses 'out of resources, or its port is not enabled; ' "${discover[@]}" "$PATH0"
}

captures_what_tshark_decodes() {
    local faulty='_ws.malformed || _ws.expert.severity == error || !infiniband' filter
    use_linux_target
    attach --path "$PATH0" --path "${HOST_IPV6[1]},${GUEST_IPV6[1]}" --capture "$WORK/pcap"
    await_paths
    round_trip "$NBD" /dev/shm/lun0 512
    round_trip "$NBD" /dev/shm/lun0 64K
    stop attach
    for filter in 'ip && infiniband.cm.req' 'ipv6 && infiniband.cm.rep' infiniband.reth; do
        (($(count_packets "$WORK/pcap" "$filter") > 0)) || fail "no packet matches $filter"
    done
    (($(count_packets "$WORK/pcap" "$faulty") == 0)) ||
        fail "$(tshark -r "$WORK/pcap" -Y "$faulty")"

    # The check must object to the same packets with their ends cut off.
    editcap -L -C -200 "$WORK/pcap" "$WORK/damaged"
    (($(count_packets "$WORK/damaged" _ws.malformed) > 0))
}

always discovers_the_target_by_address
in_full logs_in_to_a_given_target_id
always transfers 0 512 4096 8192 8704 64K 1M
in_full transfers 0 4M 8M
in_full transfers 1 4K 12K 1M
in_full transfers_over_ipv6
in_full sends_indirect_descriptors
in_full finds_the_path_mtu 4500 4500 4096
in_full finds_the_path_mtu 1500 1500 1024
in_full finds_the_path_mtu 1500 4500 1024
in_full finds_the_path_mtu 4500 1500 1024
in_full captures_what_tshark_decodes
in_full explains_each_refusal
in_full passes_an_acl_of_initiator_ids
