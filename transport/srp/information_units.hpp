#pragma once

#include <variant>

#include "transport/io/bytes.hpp"
#include "transport/verbs/memory_region.hpp"

// The messages of a logged-in SRP channel. Parsed messages point into the bytes they came from.
namespace twinpath::srp {

enum class Tag : uint64_t {};

// A logical unit number in its eight-byte SAM form.
enum class Lun : uint64_t {};

constexpr uint32_t kMaxLunNumber = 0x3fff;
Lun lun_from_number(uint32_t number);
// Empty for the hierarchical and extended forms.
std::optional<uint32_t> number_of(Lun lun);

using Cdb = std::array<uint8_t, 16>;

struct Descriptor {
    static Descriptor of(verbs::RemoteAddress start, size_t length) {
        return {start.address, to_underlying(start.key), static_cast<uint32_t>(length)};
    }
    verbs::RemoteAddress start() const { return {address.get(), verbs::RKey{key.get()}}; }

    Be64 address;
    Be32 key;
    Be32 length;
};
static_assert(sizeof(Descriptor) == 16);

enum class DataDirection { none, to_target, from_target };
enum class DataFormat : uint8_t { none = 0, direct = 1, indirect = 2, immediate = 3 };

struct DataBuffer {
    DataDirection direction = DataDirection::none;
    DataFormat format = DataFormat::none;
    uint32_t length = 0;
    // One if direct. If indirect, those in the command, which may be fewer than the table holds.
    std::span<const Descriptor> descriptors;
    Descriptor table;  // indirect
    ConstBytes immediate;
};

enum class TaskAttribute : uint8_t { simple = 0, head_of_queue = 1, ordered = 2, aca = 4 };

struct Command {
    Tag tag{};
    Lun lun{};
    Cdb cdb{};
    TaskAttribute attribute = TaskAttribute::simple;
    DataBuffer data;
};

// A command whose descriptors are truncated, bidirectional or do not add up. It can be answered.
struct MalformedCommand {
    Tag tag{};
};

enum class TaskFunction : uint8_t {
    abort_task = 0x01,
    abort_task_set = 0x02,
    clear_task_set = 0x04,
    lun_reset = 0x08,
    clear_aca = 0x40,
};

struct TaskManagement {
    Tag tag{};
    Lun lun{};
    TaskFunction function = TaskFunction::abort_task;
    Tag managed_tag{};
};

enum class ResponseCode : uint8_t { done = 0, invalid_fields = 2, unsupported = 4, failed = 5 };

// How far the data that the CDB implies differs from the buffer.
struct Residual {
    enum class Kind { none, underflow, overflow };

    Kind kind = Kind::none;
    DataDirection direction = DataDirection::none;
    uint32_t bytes = 0;
};

struct Response {
    Tag tag{};
    int32_t credits = 0;
    uint8_t scsi_status = 0;
    Residual residual;
    std::optional<ResponseCode> code;  // for task management, and for a malformed command
    ConstBytes sense;
};

struct CreditRequest {
    Tag tag{};
    int32_t credits = 0;
};
struct CreditResponse {
    Tag tag{};
};

struct AsyncEventRequest {
    Tag tag{};
    int32_t credits = 0;
    Lun lun{};
    ConstBytes sense;
};
struct AsyncEventResponse {
    Tag tag{};
};

struct TargetLogout {
    uint32_t reason = 0;
};
struct InitiatorLogout {};

using InitiatorIu = std::variant<Command, MalformedCommand, TaskManagement, CreditResponse,
                                 AsyncEventResponse, InitiatorLogout>;
using TargetIu = std::variant<Response, CreditRequest, AsyncEventRequest, TargetLogout>;

constexpr size_t kCommandHeaderSize = 48;
constexpr size_t kResponseHeaderSize = 36;
// Where the descriptors of an indirect command start.
constexpr size_t kIndirectListOffset = 68;
// Where Twinpath and Linux put immediate data.
constexpr uint16_t kImmediateOffset = 68;

// Both are empty for a truncated or unknown message. `immediate_offset` is what login agreed.
std::optional<InitiatorIu> parse_initiator_iu(ConstBytes iu,
                                              std::optional<uint16_t> immediate_offset);
std::optional<TargetIu> parse_target_iu(ConstBytes iu);

// Each returns the size of the message, for which `iu` must have room.
size_t encode(const Command& command, Bytes iu);
size_t encode(const TaskManagement& request, Bytes iu);
size_t encode(const CreditResponse& response, Bytes iu);
size_t encode(const AsyncEventResponse& response, Bytes iu);
size_t encode(const Response& response, Bytes iu);
size_t encode(const CreditRequest& request, Bytes iu);
size_t encode(const AsyncEventRequest& request, Bytes iu);
size_t encode(const TargetLogout& logout, Bytes iu);

}  // namespace twinpath::srp
