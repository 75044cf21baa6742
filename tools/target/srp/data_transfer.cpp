#include "tools/target/srp/data_transfer.hpp"

namespace twinpath::target {

void DataTransfer::start(const srp::DataBuffer& remote, const verbs::LocalSegment& local) {
    remote_ = remote;
    rest_ = local;
    const bool is_partial = remote.format == srp::DataFormat::indirect &&
                            remote.table.length.get() > remote.descriptors.size_bytes();
    table_ = is_partial ? Table::remote : Table::at_hand;
}

DataTransfer::Progress DataTransfer::advance(SendQueue& sends, const RegisteredBytes& table_space) {
    if (table_ == Table::remote) {
        const size_t size = remote_.table.length.get();
        if (size > table_space.bytes.size()) {
            return Progress::bad_table;
        }
        if (sends.has_room()) {
            table_read_ = sends.add(verbs::Opcode::rdma_read, table_space.part(0, size).segment,
                                    remote_.table.start());
            table_ = Table::on_its_way;
        }
        return Progress::waiting;
    }
    if (table_ == Table::on_its_way) {
        if (!sends.has_completed(table_read_)) {
            return Progress::waiting;
        }
        if (!take_table(table_space.bytes)) {
            return Progress::bad_table;
        }
    }
    const verbs::Opcode opcode = remote_.direction == srp::DataDirection::to_target
                                     ? verbs::Opcode::rdma_read
                                     : verbs::Opcode::rdma_write;
    while (rest_.length > 0) {
        if (!sends.has_room()) {
            return Progress::waiting;
        }
        const srp::Descriptor& descriptor = remote_.descriptors.front();
        remote_.descriptors = remote_.descriptors.subspan(1);
        const uint32_t length = std::min(descriptor.length.get(), rest_.length);
        if (length > 0) {
            sends.add(opcode, {rest_.address, length, rest_.key}, descriptor.start());
        }
        rest_.address += length;
        rest_.length -= length;
    }
    return Progress::posted;
}

bool DataTransfer::take_table(ConstBytes table_space) {
    table_ = Table::at_hand;
    remote_.descriptors = {reinterpret_cast<const srp::Descriptor*>(table_space.data()),
                           remote_.table.length.get() / sizeof(srp::Descriptor)};
    uint64_t total = 0;
    for (const srp::Descriptor& descriptor : remote_.descriptors) {
        total += descriptor.length.get();
    }
    return total == remote_.length;
}

}  // namespace twinpath::target
