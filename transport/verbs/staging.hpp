#pragma once

#include <optional>

#include "transport/io/bytes.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"
#include "transport/verbs/memory_region.hpp"

namespace twinpath::verbs {

// Registered memory that one queue pair lends to its peer, a piece for each I/O, on a device where
// registering the I/O's own buffer would be slow. The consumer copies the data in and out.
//
// With memory windows each loan has a key of its own. Once the loan has ended, that key never
// again reaches that address. Without them, loans share the keys of a few regions.
class Staging : Pinned {
public:
    struct Loan {
        uint32_t id = 0;
        Bytes bytes;  // as the last loan left them
        RemoteAddress remote;
    };

    enum class Ending {
        peer_is_done,  // it has said so
        revoked,       // it may still try: a shared key is given up with its other loans
    };

    virtual size_t largest_loan() const = 0;

    // `access` is remote_read or remote_write, and holds for requests that follow sends posted
    // from now on. Empty if there is no room: try again after polling the send CQ, or in a while.
    virtual Result<std::optional<Loan>> lend(size_t length, Access access) = 0;
    virtual void end(const Loan& loan, Ending ending) = 0;

protected:
    ~Staging() = default;
};

}  // namespace twinpath::verbs
