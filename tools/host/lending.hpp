#pragma once

#include <span>

#include "tools/common/parcel.hpp"
#include "transport/io/address.hpp"
#include "transport/io/time.hpp"

// Between `twinpath exec` and the library that it preloads. For each address the command listens
// on a socket, to which a process stays connected while it has that HCA open.
namespace twinpath::host::lending {

// In the program's environment. The addresses are separated by commas.
constexpr const char* kAddressesVariable = "TWINPATH_EXEC_ADDRESSES";
constexpr const char* kLogLevelVariable = "TWINPATH_EXEC_LOG_LEVEL";

// Non-blocking. Errc::in_use if another `twinpath exec` has the address.
Result<FileDescriptor> listen_for(const IpAddress& address);
// Blocking, with a timeout. Closed if no `twinpath exec` of this user has the address.
FileDescriptor connect_for(const IpAddress& address);
// The process at the other end, if it is this user's.
std::optional<pid_t> own_peer_of(const FileDescriptor& socket);

// The command's first message.
struct Welcome {
    tools::Parcel encode() const;
    static Welcome decode(const tools::Parcel& parcel);

    std::optional<std::string> refusal;
    std::vector<std::vector<std::string>> faults;  // each as the words that follow the HCA's name
    uint64_t seed = 0;
    std::optional<std::string> capture_file;
    bool wants_activity = false;
    uint8_t dscp = 0;
};

// Its later ones. The process injects the fault, if there is one, and answers with its status.
struct Order {
    tools::Parcel encode() const;
    static Order decode(const tools::Parcel& parcel);

    uint64_t number = 0;
    std::vector<std::string> fault;
};

// The work requests that have ended since the last notice, except those that were flushed.
struct Activity {
    uint64_t requests = 0;
    uint64_t errors = 0;
    uint64_t writes = 0;  // SENDs and RDMA WRITEs that succeeded
    uint64_t bytes = 0;
    Duration total_latency{};
    Duration longest_latency{};
};

// The process's messages.
struct Notice {
    tools::Parcel encode() const;
    static Notice decode(const tools::Parcel& parcel);

    uint64_t answered_order = 0;
    std::optional<std::string> status_json;
    Activity activity;
    // The port is down, or no request has succeeded since one ran out of retries.
    bool has_failed = false;
};

}  // namespace twinpath::host::lending
