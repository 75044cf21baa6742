#pragma once

#include <vector>

#include "tools/export/exported_disk.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::exports::nbd {

// Whether a disk has this number at present.
using HasLun = std::function<bool(uint32_t)>;

// What the server offers to a client that is negotiating.
struct Catalogue {
    struct Entry {
        ExportedDisk* disk = nullptr;
        HasLun has_lun;
    };

    std::vector<Entry> entries;
    ExportedDisk* default_disk = nullptr;
    bool has_room = true;  // for another connection
    bool is_detaching = false;

    bool admits() const { return has_room && !is_detaching; }
};

// What a client has asked for so far.
struct Negotiation {
    uint32_t client_flags = 0;
    bool has_structured_replies = false;
    const ExportedDisk* mapped_disk = nullptr;  // for which it has chosen base:allocation
};

// How a client is served.
struct Terms {
    ExportedDisk* disk = nullptr;
    bool has_structured_replies = false;
    bool has_block_status = false;
    std::optional<mpio::LossCursor> losses;  // of a client that another process has served
};

struct PausedClient {
    FileDescriptor socket;
    Terms terms;
};

// What to send in reply to an option, and what to do once it is sent.
struct Answer {
    enum class Then { negotiate, transmit, hang_up };

    std::vector<std::byte> bytes;
    Then then = Then::negotiate;
    ExportedDisk* disk = nullptr;  // the one to serve, for Then::transmit
};

// `option` and `data` are as the client sent them.
Answer answer_option(const Catalogue& catalogue, Negotiation& negotiation, uint32_t option,
                     ConstBytes data);

}  // namespace twinpath::exports::nbd
