#pragma once

#include <functional>
#include <optional>
#include <string>

#include "transport/io/address.hpp"
#include "transport/io/pinned.hpp"

namespace twinpath::verbs {

enum class ManagementClass : uint8_t { device_management = 0x06, connection_management = 0x07 };
enum class ManagementMethod : uint8_t { get = 0x01, set = 0x02, send = 0x03, get_response = 0x81 };

struct MadHeader {
    uint8_t base_version = 1;
    ManagementClass management_class = ManagementClass::device_management;
    uint8_t class_version = 0;
    ManagementMethod method = ManagementMethod::get;
    Be16 status;
    Be16 class_specific;
    Be64 transaction_id;
    Be16 attribute;
    Reserved<2> reserved{};
    Be32 modifier;
};

// A management datagram, as QP1 carries it.
struct Mad {
    MadHeader header;
    std::array<std::byte, 232> body{};
};
static_assert(sizeof(MadHeader) == 24 && sizeof(Mad) == 256);

using MadHandler = std::function<void(const IpAddress& sender, const Mad& mad)>;

// Sends on QP1, and receives every datagram of one class until it is destroyed. Several agents
// may share a class. Delivery is unreliable.
class ManagementAgent : Pinned {
public:
    virtual ~ManagementAgent() = default;

    virtual void send(const IpAddress& destination, const Mad& mad) = 0;
    // A cause and a next step, if the HCA knows why nothing comes back from there.
    virtual std::optional<std::string> explain_silence_of(const IpAddress& peer) const = 0;
};

}  // namespace twinpath::verbs
