#include "transport/srp/information_units.hpp"

namespace twinpath::srp {
namespace {

enum class Opcode : uint8_t {
    task_management = 0x01,
    command = 0x02,
    initiator_logout = 0x03,
    credit_response = 0x41,
    async_event_response = 0x42,
    target_logout = 0x80,
    credit_request = 0x81,
    async_event_request = 0x82,
    response = 0xc1,
};

// Every message starts so, and the short ones have nothing more.
struct Header {
    Opcode opcode = Opcode::command;
    Reserved<3> reserved{};
    Be32 value;  // credits, or a logout's reason
    Be64 tag;
};

struct WireCommand {
    Opcode opcode = Opcode::command;
    Reserved<4> reserved1{};
    uint8_t formats = 0;  // data-out in the high half
    uint8_t out_count = 0;
    uint8_t in_count = 0;
    Be64 tag;
    Reserved<4> reserved2{};
    Be64 lun;
    uint8_t reserved3 = 0;
    uint8_t attribute = 0;
    uint8_t reserved4 = 0;
    uint8_t extra_cdb_bytes = 0;
    Cdb cdb{};
};

struct IndirectHeader {
    Descriptor table;
    Be32 total_length;
};

struct WireTaskManagement {
    Header header;
    Reserved<4> reserved1{};
    Be64 lun;
    Reserved<2> reserved2{};
    TaskFunction function = TaskFunction::abort_task;
    uint8_t reserved3 = 0;
    Be64 managed_tag;
    Reserved<8> reserved4{};
};

struct WireResponse {
    Header header;
    Reserved<2> reserved{};
    uint8_t flags = 0;
    uint8_t status = 0;
    Be32 out_residual;
    Be32 in_residual;
    Be32 sense_length;
    Be32 response_data_length;
};

struct ResponseData {
    Reserved<3> reserved{};
    ResponseCode code{};
};

struct WireAsyncEvent {
    Header header;
    Reserved<4> reserved1{};
    Be64 lun;
    Be32 sense_length;
    Reserved<4> reserved2{};
};

static_assert(sizeof(Header) == 16 && sizeof(WireCommand) == kCommandHeaderSize);
static_assert(sizeof(WireCommand) + sizeof(IndirectHeader) == kIndirectListOffset);
static_assert(sizeof(WireTaskManagement) == 48 && sizeof(WireAsyncEvent) == 36);
static_assert(sizeof(WireResponse) == kResponseHeaderSize);

constexpr uint8_t kResponseDataValid = 0x01;
constexpr uint8_t kSenseValid = 0x02;

struct ResidualFlag {
    uint8_t bit;
    Residual::Kind kind;
    DataDirection direction;
};
constexpr std::array<ResidualFlag, 4> kResidualFlags{{
    {0x08, Residual::Kind::underflow, DataDirection::to_target},
    {0x20, Residual::Kind::underflow, DataDirection::from_target},
    {0x04, Residual::Kind::overflow, DataDirection::to_target},
    {0x10, Residual::Kind::overflow, DataDirection::from_target},
}};

constexpr unsigned kLunShift = 48;
constexpr uint32_t kFlatAddressing = 0x4000;
constexpr uint32_t kMaxPeripheralLun = 0xff;

Header header_for(Opcode opcode, Tag tag, int32_t credits = 0) {
    return {.opcode = opcode, .value = static_cast<uint32_t>(credits), .tag = to_underlying(tag)};
}

std::optional<ConstBytes> slice(ConstBytes iu, size_t offset, size_t length) {
    if (!fits_within(offset, length, iu.size())) {
        return std::nullopt;
    }
    return iu.subspan(offset, length);
}

bool take_descriptors(ConstBytes iu, size_t offset, size_t count, DataBuffer& data) {
    const auto list = slice(iu, offset, count * sizeof(Descriptor));
    if (list) {
        data.descriptors = {reinterpret_cast<const Descriptor*>(list->data()), count};
    }
    return list.has_value();
}

bool parse_indirect(ConstBytes iu, size_t offset, size_t count, DataBuffer& data) {
    const auto header = load<IndirectHeader>(iu, offset);
    if (!header || !take_descriptors(iu, offset + sizeof(IndirectHeader), count, data)) {
        return false;
    }
    data.table = header->table;
    data.length = header->total_length.get();
    uint64_t listed_length = 0;
    for (const Descriptor& descriptor : data.descriptors) {
        listed_length += descriptor.length.get();
    }
    const size_t table_size = data.table.length.get();
    if (table_size % sizeof(Descriptor) != 0 || table_size < data.descriptors.size_bytes()) {
        return false;
    }
    const bool is_whole_table = table_size == data.descriptors.size_bytes();
    return is_whole_table ? listed_length == data.length : listed_length <= data.length;
}

bool parse_immediate(ConstBytes iu, size_t offset, std::optional<uint16_t> immediate_offset,
                     DataBuffer& data) {
    const auto length = load<Be32>(iu, offset);
    if (!length || !immediate_offset || offset + sizeof(Be32) > *immediate_offset) {
        return false;
    }
    const auto bytes = slice(iu, *immediate_offset, length->get());
    data.length = length->get();
    data.immediate = bytes.value_or(ConstBytes{});
    return bytes && data.direction == DataDirection::to_target;
}

std::optional<DataBuffer> parse_data(const WireCommand& wire, ConstBytes iu,
                                     std::optional<uint16_t> immediate_offset) {
    const auto out_format = static_cast<DataFormat>(wire.formats >> 4);
    const auto in_format = static_cast<DataFormat>(wire.formats & 0x0f);
    const bool is_out = out_format != DataFormat::none;
    if (is_out && in_format != DataFormat::none) {
        return std::nullopt;
    }
    DataBuffer data{.direction = is_out ? DataDirection::to_target : DataDirection::from_target,
                    .format = is_out ? out_format : in_format};
    const size_t offset = sizeof(WireCommand) + (wire.extra_cdb_bytes & ~3U);
    bool valid = false;
    switch (data.format) {
        case DataFormat::none:
            return DataBuffer{};
        case DataFormat::direct:
            valid = take_descriptors(iu, offset, 1, data);
            data.length = valid ? data.descriptors.front().length.get() : 0;
            break;
        case DataFormat::indirect:
            valid = parse_indirect(iu, offset, is_out ? wire.out_count : wire.in_count, data);
            break;
        case DataFormat::immediate:
            valid = parse_immediate(iu, offset, immediate_offset, data);
            break;
    }
    return valid ? std::optional(data) : std::nullopt;
}

InitiatorIu parse_command(Tag tag, ConstBytes iu, std::optional<uint16_t> immediate_offset) {
    const auto wire = load<WireCommand>(iu);
    const auto data = wire ? parse_data(*wire, iu, immediate_offset) : std::nullopt;
    if (!data) {
        return MalformedCommand{tag};
    }
    return Command{tag, Lun{wire->lun.get()}, wire->cdb,
                   static_cast<TaskAttribute>(wire->attribute & 0x07), *data};
}

std::optional<TargetIu> parse_response(Tag tag, int32_t credits, ConstBytes iu) {
    const auto wire = load<WireResponse>(iu);
    if (!wire) {
        return std::nullopt;
    }
    Response response{.tag = tag, .credits = credits, .scsi_status = wire->status};
    for (const ResidualFlag& flag : kResidualFlags) {
        if ((wire->flags & flag.bit) != 0) {
            const bool is_out = flag.direction == DataDirection::to_target;
            const Be32 bytes = is_out ? wire->out_residual : wire->in_residual;
            response.residual = {flag.kind, flag.direction, bytes.get()};
            break;
        }
    }
    size_t offset = sizeof(WireResponse);
    if ((wire->flags & kResponseDataValid) != 0) {
        const auto data = slice(iu, offset, wire->response_data_length.get());
        const auto fields = data ? load<ResponseData>(*data) : std::nullopt;
        if (!fields) {
            return std::nullopt;
        }
        response.code = fields->code;
        offset += data->size();
    }
    if ((wire->flags & kSenseValid) != 0) {
        // A target cuts the sense to fit the message, and may still give its full length.
        const size_t length = std::min<size_t>(wire->sense_length.get(), iu.size() - offset);
        response.sense = iu.subspan(offset, length);
    }
    return response;
}

std::optional<TargetIu> parse_async_event(Tag tag, int32_t credits, ConstBytes iu) {
    const auto wire = load<WireAsyncEvent>(iu);
    const auto sense = wire ? slice(iu, sizeof(*wire), wire->sense_length.get()) : std::nullopt;
    if (!sense) {
        return std::nullopt;
    }
    return AsyncEventRequest{tag, credits, Lun{wire->lun.get()}, *sense};
}

size_t encode_data(const DataBuffer& data, Bytes iu) {
    size_t offset = sizeof(WireCommand);
    switch (data.format) {
        case DataFormat::none:
        case DataFormat::direct:
            break;
        case DataFormat::indirect:
            offset = store(iu, offset, IndirectHeader{data.table, data.length});
            break;
        case DataFormat::immediate:
            offset = store(iu, offset, Be32(data.length));
            std::ranges::fill(iu.subspan(offset, kImmediateOffset - offset), std::byte{0});
            return kImmediateOffset + copy_bytes(data.immediate, iu.subspan(kImmediateOffset));
    }
    return offset + copy_bytes(std::as_bytes(data.descriptors), iu.subspan(offset));
}

}  // namespace

Lun lun_from_number(uint32_t number) {
    assert(number <= kMaxLunNumber);
    const uint64_t first_level = number <= kMaxPeripheralLun ? number : kFlatAddressing | number;
    return Lun{first_level << kLunShift};
}

std::optional<uint32_t> number_of(Lun lun) {
    const auto first_level = static_cast<uint32_t>(to_underlying(lun) >> kLunShift);
    const bool has_lower_levels = to_underlying(lun) != uint64_t{first_level} << kLunShift;
    if (has_lower_levels || first_level > (kFlatAddressing | kMaxLunNumber)) {
        return std::nullopt;
    }
    return first_level & kMaxLunNumber;
}

std::optional<InitiatorIu> parse_initiator_iu(ConstBytes iu,
                                              std::optional<uint16_t> immediate_offset) {
    const auto header = load<Header>(iu);
    if (!header) {
        return std::nullopt;
    }
    const Tag tag{header->tag.get()};
    switch (header->opcode) {
        case Opcode::command:
            return parse_command(tag, iu, immediate_offset);
        case Opcode::task_management:
            if (const auto wire = load<WireTaskManagement>(iu)) {
                return TaskManagement{tag, Lun{wire->lun.get()}, wire->function,
                                      Tag{wire->managed_tag.get()}};
            }
            return std::nullopt;
        case Opcode::credit_response:
            return CreditResponse{tag};
        case Opcode::async_event_response:
            return AsyncEventResponse{tag};
        case Opcode::initiator_logout:
            return InitiatorLogout{};
        default:
            return std::nullopt;
    }
}

std::optional<TargetIu> parse_target_iu(ConstBytes iu) {
    const auto header = load<Header>(iu);
    if (!header) {
        return std::nullopt;
    }
    const Tag tag{header->tag.get()};
    const auto credits = static_cast<int32_t>(header->value.get());
    switch (header->opcode) {
        case Opcode::response:
            return parse_response(tag, credits, iu);
        case Opcode::credit_request:
            return CreditRequest{tag, credits};
        case Opcode::async_event_request:
            return parse_async_event(tag, credits, iu);
        case Opcode::target_logout:
            return TargetLogout{header->value.get()};
        default:
            return std::nullopt;
    }
}

size_t encode(const Command& command, Bytes iu) {
    const DataBuffer& data = command.data;
    WireCommand wire{.tag = to_underlying(command.tag),
                     .lun = to_underlying(command.lun),
                     .attribute = to_underlying(command.attribute),
                     .cdb = command.cdb};
    const auto count = static_cast<uint8_t>(data.descriptors.size());
    if (data.direction == DataDirection::to_target) {
        wire.formats = static_cast<uint8_t>(to_underlying(data.format) << 4);
        wire.out_count = count;
    } else {
        wire.formats = to_underlying(data.format);
        wire.in_count = count;
    }
    store(iu, 0, wire);
    return encode_data(data, iu);
}

size_t encode(const TaskManagement& request, Bytes iu) {
    const WireTaskManagement wire{.header = header_for(Opcode::task_management, request.tag),
                                  .lun = to_underlying(request.lun),
                                  .function = request.function,
                                  .managed_tag = to_underlying(request.managed_tag)};
    return store(iu, 0, wire);
}

size_t encode(const CreditResponse& response, Bytes iu) {
    return store(iu, 0, header_for(Opcode::credit_response, response.tag));
}

size_t encode(const AsyncEventResponse& response, Bytes iu) {
    return store(iu, 0, header_for(Opcode::async_event_response, response.tag));
}

size_t encode(const Response& response, Bytes iu) {
    WireResponse wire{.header = header_for(Opcode::response, response.tag, response.credits),
                      .status = response.scsi_status,
                      .sense_length = static_cast<uint32_t>(response.sense.size())};
    for (const ResidualFlag& flag : kResidualFlags) {
        if (flag.kind == response.residual.kind && flag.direction == response.residual.direction) {
            wire.flags |= flag.bit;
            const bool is_out = flag.direction == DataDirection::to_target;
            (is_out ? wire.out_residual : wire.in_residual) = response.residual.bytes;
        }
    }
    size_t offset = sizeof(wire);
    if (response.code) {
        wire.flags |= kResponseDataValid;
        wire.response_data_length = sizeof(ResponseData);
        offset = store(iu, offset, ResponseData{.code = *response.code});
    }
    if (!response.sense.empty()) {
        wire.flags |= kSenseValid;
    }
    store(iu, 0, wire);
    return offset + copy_bytes(response.sense, iu.subspan(offset));
}

size_t encode(const CreditRequest& request, Bytes iu) {
    return store(iu, 0, header_for(Opcode::credit_request, request.tag, request.credits));
}

size_t encode(const AsyncEventRequest& request, Bytes iu) {
    const WireAsyncEvent wire{
        .header = header_for(Opcode::async_event_request, request.tag, request.credits),
        .lun = to_underlying(request.lun),
        .sense_length = static_cast<uint32_t>(request.sense.size())};
    const size_t offset = store(iu, 0, wire);
    return offset + copy_bytes(request.sense, iu.subspan(offset));
}

size_t encode(const TargetLogout& logout, Bytes iu) {
    return store(iu, 0, Header{.opcode = Opcode::target_logout, .value = logout.reason});
}

}  // namespace twinpath::srp
