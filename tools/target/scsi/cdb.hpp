#pragma once

#include "tools/target/scsi/outcome.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::target {

// No command but READ and WRITE needs a larger buffer.
constexpr uint32_t kMaxParameterData = 64 * kKiB;
constexpr uint32_t kMaxUnmapDescriptors = 256;
constexpr uint64_t kMaxUnmapBytes = kGiB;
constexpr uint64_t kMaxWriteSameBytes = 256 * kMiB;
// What one GET LBA STATUS looks at.
constexpr uint64_t kMaxMappedBytes = 4 * kGiB;
constexpr size_t kMaxMappedHoles = 256;

enum class Action {
    test_unit_ready,
    start_stop_unit,
    request_sense,
    inquiry,
    report_luns,
    mode_sense,
    read_capacity,
    report_port_groups,
    set_port_groups,
    reserve_in,
    reserve_out,
    read,
    lba_status,
    write,
    flush,
    unmap,
    write_same,
};

bool modifies_medium(Action action);
bool uses_store(Action action);

struct Geometry {
    uint64_t size() const { return blocks * block_size; }

    uint32_t block_size = 0;
    uint64_t blocks = 0;
};

// What a CDB asks for.
struct Plan {
    Action action{};
    srp::DataDirection direction = srp::DataDirection::none;
    // For a report, the most that the initiator wants.
    uint32_t data_length = 0;
    // The range of the store, in bytes.
    uint64_t offset = 0;
    uint64_t length = 0;
    bool force_unit_access = false;
    bool may_unmap = false;  // WRITE SAME
};

// Empty if the operation code, or its service action, is not supported.
std::optional<Action> action_of(const srp::Cdb& cdb);
Outcome refusal_of_unsupported(const srp::Cdb& cdb);

// Fills in the rest of a plan that has its action, unless the CDB is invalid.
Outcome decode(const srp::Cdb& cdb, const Geometry& geometry, uint32_t max_transfer, Plan& plan);

template <typename Field>
auto field_at(const srp::Cdb& cdb, size_t offset) {
    return load<Field>(bytes_of(cdb), offset)->get();
}

constexpr uint8_t service_action(const srp::Cdb& cdb) {
    return cdb[1] & 0x1f;
}

}  // namespace twinpath::target
