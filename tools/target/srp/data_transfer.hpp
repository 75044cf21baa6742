#pragma once

#include "tools/target/srp/send_queue.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::target {

// Memory that an HCA knows.
struct RegisteredBytes {
    RegisteredBytes part(size_t offset, size_t length) const {
        return {bytes.subspan(offset, length),
                {segment.address + offset, static_cast<uint32_t>(length), segment.key}};
    }

    Bytes bytes;
    verbs::LocalSegment segment;
};

// Enough for the largest transfer in scattered pages.
constexpr size_t kMaxDescriptorTableSize = 4096 * sizeof(srp::Descriptor);

// The RDMA between one local buffer and the initiator's descriptors, posted as room allows.
class DataTransfer {
public:
    enum class Progress { posted, waiting, bad_table };

    // The descriptors stay in the command, which must last until all is posted.
    void start(const srp::DataBuffer& remote, const verbs::LocalSegment& local);

    // If the command holds only part of its table, the whole is read into `table_space` first. That
    // is this transfer's until it no longer returns `waiting`.
    Progress advance(SendQueue& sends, const RegisteredBytes& table_space);

private:
    enum class Table { at_hand, remote, on_its_way };

    bool take_table(ConstBytes table_space);

    srp::DataBuffer remote_;
    verbs::LocalSegment rest_;
    Table table_ = Table::at_hand;
    WorkNumber table_read_{};
};

}  // namespace twinpath::target
