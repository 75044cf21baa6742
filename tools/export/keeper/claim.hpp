#pragma once

#include "tools/export/keeper/protocol.hpp"

// The sockets by which a successor finds a keeper.
namespace twinpath::exports::keeper {

struct Address {
    std::string runtime_directory;
    // Only an attach that has the same one can fence what its predecessor wrote.
    std::optional<std::string> state_directory;
};

struct Listener {
    std::string path;
    tools::SharedDescriptor socket;
};

Result<Listener> listen_at(const Address& address);

struct Inheritance {
    Entries entries;
    // To the keeper, which goes on keeping them if this is closed before it is dismissed.
    tools::SharedDescriptor connection;
};

// From a keeper that has lost its owner and shares one of the marks. Blocks while such an owner is
// ending, and while the keeper removes what cannot be taken over.
Inheritance claim_inheritance(const Address& address, const std::vector<std::string>& marks);

}  // namespace twinpath::exports::keeper
