#include "initiator/scsi/commands.hpp"

namespace twinpath::scsi {
namespace {

constexpr uint8_t kVitalProductData = 0x01;
constexpr uint8_t kForceUnitAccess = 0x08;
constexpr uint8_t kUnmapBit = 0x08;
constexpr uint8_t kNoBlockDescriptors = 0x08;
constexpr uint8_t kCachingPage = 0x08;

template <WireLayout Field>
Cdb with(Cdb cdb, size_t offset, const Field& field) {
    store(std::as_writable_bytes(std::span(cdb)), offset, field);
    return cdb;
}

Cdb block_command(Opcode opcode, uint8_t flags, Extent extent) {
    const Cdb cdb = with({to_underlying(opcode), flags}, 2, Be64(extent.first_block));
    return with(cdb, 10, Be32(extent.blocks));
}

}  // namespace

Cdb test_unit_ready() {
    return {to_underlying(Opcode::test_unit_ready)};
}

Cdb inquiry(uint16_t allocation) {
    return with({to_underlying(Opcode::inquiry)}, 3, Be16(allocation));
}

Cdb inquiry(VpdPage page, uint16_t allocation) {
    return with({to_underlying(Opcode::inquiry), kVitalProductData, to_underlying(page)}, 3,
                Be16(allocation));
}

Cdb report_luns(uint32_t allocation) {
    return with({to_underlying(Opcode::report_luns)}, 6, Be32(allocation));
}

Cdb read_capacity(uint32_t allocation) {
    return with({to_underlying(Opcode::service_action_in_16), kReadCapacity16Action}, 10,
                Be32(allocation));
}

Cdb mode_sense_caching(uint8_t allocation) {
    return {to_underlying(Opcode::mode_sense_6), kNoBlockDescriptors, kCachingPage, 0, allocation};
}

Cdb report_port_groups(uint32_t allocation) {
    return with({to_underlying(Opcode::maintenance_in), kTargetPortGroupsAction}, 6,
                Be32(allocation));
}

Cdb set_port_groups() {
    return with({to_underlying(Opcode::maintenance_out), kTargetPortGroupsAction}, 6,
                Be32(sizeof(SetPortGroupParameters)));
}

Cdb read(Extent extent) {
    return block_command(Opcode::read_16, 0, extent);
}

Cdb write(Extent extent, bool force_unit_access) {
    return block_command(Opcode::write_16, force_unit_access ? kForceUnitAccess : 0, extent);
}

Cdb write_same(Extent extent, bool may_deallocate) {
    return block_command(Opcode::write_same_16, may_deallocate ? kUnmapBit : 0, extent);
}

Cdb synchronize_cache() {
    return {to_underlying(Opcode::synchronize_cache_10)};
}

Cdb get_lba_status(uint64_t first_block, uint32_t allocation) {
    return block_command(Opcode::service_action_in_16, kGetLbaStatusAction,
                         {first_block, allocation});
}

Cdb unmap() {
    return with({to_underlying(Opcode::unmap)}, 7, Be16(sizeof(UnmapParameters)));
}

}  // namespace twinpath::scsi
