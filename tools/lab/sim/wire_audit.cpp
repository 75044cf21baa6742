#include "tools/lab/sim/wire_audit.hpp"

#include "hca_emu/cm/messages.hpp"

namespace twinpath::sim {

namespace wire = emu::wire;

// The product's parser wants a whole command, which may span packets.
struct WireAudit::CommandStart {
    static constexpr uint8_t kType = 0x02;

    srp::DataFormat format() const {
        return static_cast<srp::DataFormat>((formats >> 4) | (formats & 0x0f));
    }
    uint32_t lun_number() const { return srp::number_of(srp::Lun{lun.get()}).value(); }
    bool transfers_blocks() const {
        return opcode == scsi::Opcode::read_16 || opcode == scsi::Opcode::write_16;
    }

    // Those of a scan are a path's own. Its one READ is of block 0, which no workload uses, and its
    // TEST UNIT READY is padded.
    bool comes_from_disk(size_t iu_size) const {
        if (opcode == scsi::Opcode::test_unit_ready) {
            return iu_size == srp::kCommandHeaderSize;
        }
        return (transfers_blocks() && first_block.get() != 0) || opcode == scsi::Opcode::unmap ||
               opcode == scsi::Opcode::write_same_16 ||
               opcode == scsi::Opcode::synchronize_cache_10;
    }

    uint8_t type = 0;
    Reserved<4> reserved1{};
    uint8_t formats = 0;
    Reserved<2> descriptor_counts{};
    Be64 tag;
    Reserved<4> reserved2{};
    Be64 lun;
    Reserved<4> reserved3{};
    scsi::Opcode opcode{};
    uint8_t flags = 0;
    Be64 first_block;
    Be32 blocks;
};

namespace {

// Enough for a management datagram, and for a command up to its first descriptor.
constexpr size_t kAuditedBytes = 288;

std::string_view name_of(wire::Operation operation) {
    // In the order of the enumerators.
    static constexpr auto kNames =
        std::to_array<std::string_view>({"SEND", "WRITE", "READ", "CMP-SWAP", "FETCH-ADD",
                                         "READ-DATA", "ACK", "ATOMIC-ACK", "MAD", "CNP"});
    return kNames.at(to_underlying(operation));
}

template <typename Message>
std::optional<Message> cm_message_in(ConstBytes datagram) {
    const verbs::Mad mad = load<verbs::Mad>(datagram).value_or(verbs::Mad{});
    if (mad.header.management_class != verbs::ManagementClass::connection_management ||
        mad.header.attribute.get() != to_underlying(Message::kAttribute)) {
        return std::nullopt;
    }
    return emu::cm::message_of<Message>(mad);
}

// Empty if only the sender maps the buffer, and at the address that its command names.
std::string object_to_mapping(const verbs::DeviceTree& tree, const SimHca& sender,
                              ConstBytes buffer, std::optional<verbs::DmaAddress> named) {
    for (const auto& node : tree.hcas()) {
        const verbs::DmaAdapter& adapter = node->dma_adapter();
        const auto mapped = adapter.live_mappings() > 0 ? adapter.address_of(buffer) : std::nullopt;
        if (node->device == sender.device && mapped != named) {
            return "names an address that " + node->name + " did not give its buffer";
        }
        if (node->device != sender.device && mapped) {
            return "left another HCA while its buffer was mapped on " + node->name;
        }
    }
    return {};
}

}  // namespace

void WireAudit::on_sent(const IpAddress& source, const emu::OutboundPacket& sent) {
    std::array<std::byte, kAuditedBytes> buffer;
    wire::Packet packet;
    if (wire::parse(gather(sent, buffer), packet) != wire::Defect::none) {
        return judge_.fail(Rule::right_data, source.to_string() + " sent a malformed packet");
    }
    ++packets_;
    const uint64_t header = load<Be64>(buffer)->get() ^ uint64_t { packet.psn.value() } << 32;
    digest_ =
        Random(digest_ ^ header).next() + scheduler_.now().time_since_epoch().count() + sent.size();
    if (traces_packets_) {
        judge_.trace("packet", "{} > {} QP {:06x} PSN {:06x} {}, {} bytes, syndrome {:02x}",
                     source.to_string(), sent.destination.to_string(),
                     to_underlying(packet.destination), packet.psn.value(),
                     name_of(packet.operation), sent.size(), packet.ack.syndrome);
    }
    if (packet.operation == wire::Operation::datagram) {
        note_new_connection(source, packet.payload);
    }
    const bool starts_message = packet.operation == wire::Operation::send && packet.first;
    if (!cluster_.host || (!starts_message && packet.operation != wire::Operation::datagram)) {
        return;
    }
    for (const SimHca& hca : cluster_.host->hcas) {
        if (hca.link->address() != source) {
            continue;
        }
        if (starts_message) {
            check_command(hca, sent.destination, packet);
        } else {
            check_login(hca, packet.payload);
        }
    }
}

// A restarted target may draw a queue pair number that its predecessor used.
void WireAudit::note_new_connection(const IpAddress& source, ConstBytes datagram) {
    if (const auto reply = cm_message_in<emu::cm::Reply>(datagram)) {
        Connection& known = connections_[{source.v4(), verbs::QpNumber{reply->queue_pair.get()}}];
        if (known.id != reply->ids.sender.get()) {
            known = {.id = reply->ids.sender.get()};
        }
    }
}

void WireAudit::check_login(const SimHca& hca, ConstBytes datagram) {
    const auto request = cm_message_in<emu::cm::Request>(datagram);
    if (!request) {
        return;
    }
    const auto login = srp::parse_login_request(request->private_data);
    const std::optional<srp::Epoch> epoch = login ? srp::epoch_of(login->tag) : std::nullopt;
    if (!epoch) {
        return judge_.fail(Rule::right_data, "the host sent a login without an epoch");
    }
    judge_.trace("login", "{} as {}, epoch {}", hca.link->address().to_string(),
                 login->nexus.initiator.to_string(), to_underlying(*epoch));
    if (login->nexus.initiator.guid != hca.device->attributes().ca_guid &&
        !srp::only_fences(*epoch)) {
        judge_.fail(Rule::only_mpio_retries,
                    "a path of another HCA reconnected from " + hca.link->address().to_string());
    }
}

void WireAudit::check_command(const SimHca& hca, const IpAddress& destination,
                              const wire::Packet& packet) {
    const std::optional<CommandStart> command = load<CommandStart>(packet.payload);
    if (!command || command->type != CommandStart::kType) {
        return;
    }
    Connection& connection = connections_[{destination.v4(), packet.destination}];
    const auto [seen, is_new] = connection.psn_by_tag.try_emplace(command->tag.get(), packet.psn);
    // The same PSN is the HCA's retransmission, which the target's HCA drops.
    if (seen->second != packet.psn) {
        judge_.fail(
            Rule::only_mpio_retries,
            fmt::format("a path sent the command with tag {:#x} twice", command->tag.get()));
    }
    if (is_new && command->comes_from_disk(packet.payload.size())) {
        check_count();
        if (command->transfers_blocks() && command->lun_number() != Contest::kLun) {
            check_mapping(hca, *command, packet.payload);
        }
    }
}

void WireAudit::check_count() {
    uint64_t given = cluster_.commands_of_earlier_hosts;
    for (const auto& disk : cluster_.host->multipath->disks()) {
        given += disk->commands_sent();
    }
    if (++disk_commands_ > given) {
        judge_.fail(Rule::only_mpio_retries,
                    fmt::format("the paths have sent {} commands, but were given only {}",
                                disk_commands_, given));
    }
}

// Of the requests in flight that the command may be a part of: the caller's, and the disk's own.
std::vector<ConstBytes> WireAudit::buffers_for(const CommandStart& command) const {
    const Cluster::Lun& lun = cluster_.luns.at(command.lun_number());
    const uint64_t block_size = lun.workload.options().block_size;
    const uint64_t offset = command.first_block.get() * block_size;
    const uint64_t length = command.blocks.get() * block_size;
    const bool reads = command.opcode == scsi::Opcode::read_16;
    std::vector<ConstBytes> buffers;
    if (const auto callers = lun.workload.buffer_for(offset, length, reads)) {
        buffers.push_back(*callers);
    }
    for (const mpio::Request* own : lun.disk->own_reads()) {
        if (reads && offset >= own->offset &&
            fits_within(offset - own->offset, length, own->length)) {
            buffers.emplace_back(own->buffer + (offset - own->offset), length);
        }
    }
    return buffers;
}

void WireAudit::check_mapping(const SimHca& hca, const CommandStart& command, ConstBytes iu) {
    const uint64_t block = command.first_block.get();
    const std::vector<ConstBytes> buffers = buffers_for(command);
    if (buffers.empty()) {
        return judge_.fail(
            Rule::one_completion,
            fmt::format("a command for block {} left after its request had completed", block));
    }
    // Zeros are written from memory that all requests share.
    if (buffers.front().empty()) {
        return;
    }
    std::optional<verbs::DmaAddress> named;
    if (command.format() != srp::DataFormat::immediate) {
        const bool is_direct = command.format() == srp::DataFormat::direct;
        const auto first = load<srp::Descriptor>(
            iu, is_direct ? srp::kCommandHeaderSize : srp::kIndirectListOffset);
        named = verbs::DmaAddress{first.value().address.get()};
    }
    std::string objection;
    for (const ConstBytes buffer : buffers) {
        objection = object_to_mapping(cluster_.host->tree, hca, buffer, named);
        if (objection.empty()) {
            return;
        }
    }
    judge_.fail(Rule::mappings_stay, fmt::format("the command for block {} {}", block, objection));
}

}  // namespace twinpath::sim
