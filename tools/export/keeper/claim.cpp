#include "tools/export/keeper/claim.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <filesystem>
#include <random>

#include "tools/common/lingering.hpp"
#include "transport/io/address.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports::keeper {
namespace {

using tools::Parcel;

constexpr Duration kPatienceWithKeeper = 5s;
constexpr Duration kPatienceWithLivingOwner = 100ms;

std::string socket_prefix(const Address& address) {
    const std::string state = address.state_directory.value_or("");
    return fmt::format("keeper-{:08x}-", static_cast<uint32_t>(stable_hash(text_bytes(state))));
}

FileDescriptor open_parcel_socket() {
    return FileDescriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Empty unless a keeper listens there. The socket of one that was killed is removed.
FileDescriptor connect_to_keeper(const std::string& path) {
    FileDescriptor socket = open_parcel_socket();
    const SocketAddress address = SocketAddress::of_unix_socket(path);
    if (connect(socket.get(), address.get(), address.length) == 0) {
        return socket;
    }
    if (errno == ECONNREFUSED) {
        unlink(path.c_str());
    }
    return {};
}

std::optional<Inheritance> claim_from(FileDescriptor socket, const std::string& path,
                                      const Parcel& claim) {
    claim.send(socket.get());
    Entries entries;
    Duration patience = kPatienceWithKeeper;
    pollfd query{.fd = socket.get(), .events = POLLIN};
    while (TEMP_FAILURE_RETRY(poll(&query, 1, static_cast<int>(patience / 1ms))) > 0) {
        Parcel message;
        if (message.receive(socket.get()) != Parcel::Transfer::done) {
            return std::nullopt;
        }
        const std::string word = message.text("word");
        if (word == "commit") {
            return Inheritance{std::move(entries), tools::share(std::move(socket))};
        }
        if (word == "put") {
            entries[message.text("name")] = message;
        }
        const std::optional<uint64_t> owner = message.find_number("owner");
        const bool lives =
            owner && tools::liveness_of(static_cast<pid_t>(*owner)) == tools::Liveness::living;
        patience = lives ? kPatienceWithLivingOwner : kPatienceWithKeeper;
    }
    if (patience == kPatienceWithKeeper) {
        log::warning("the keeper at {} does not answer; check that it is not stopped",
                     quoted_text(path));
    }
    return std::nullopt;
}

}  // namespace

// It gets its name only once it listens, or a claimant could take it for a dead one.
Result<Listener> listen_at(const Address& address) {
    const std::string id = fmt::format("{:08x}", std::random_device()());
    const std::string draft = address.runtime_directory + "/new-keeper-" + id;
    const std::string path = address.runtime_directory + '/' + socket_prefix(address) + id;
    if (path.size() >= SocketAddress::kLongestUnixName) {
        return Error{Errc::invalid_argument, "the socket path " + quoted_text(path) +
                                                 " is too long; shorten $XDG_RUNTIME_DIR"};
    }
    FileDescriptor socket = open_parcel_socket();
    const SocketAddress name = SocketAddress::of_unix_socket(draft);
    if (bind(socket.get(), name.get(), name.length) < 0 || listen(socket.get(), SOMAXCONN) < 0 ||
        rename(draft.c_str(), path.c_str()) < 0) {
        const int cause = errno;
        return system_error(cause, "cannot listen on " + quoted_text(path), "check that directory");
    }
    return Listener{path, tools::share(std::move(socket))};
}

Inheritance claim_inheritance(const Address& address, const std::vector<std::string>& marks) {
    const Parcel claim =
        Parcel().set("word", "claim").set_number("version", kVersion).set_list("marks", marks);
    std::error_code ignored;
    for (const auto& file :
         std::filesystem::directory_iterator(address.runtime_directory, ignored)) {
        const std::string name = file.path().filename();
        FileDescriptor socket =
            name.starts_with("keeper-") ? connect_to_keeper(file.path()) : FileDescriptor();
        if (socket && name.starts_with(socket_prefix(address))) {
            if (std::optional<Inheritance> inheritance =
                    claim_from(std::move(socket), file.path(), claim)) {
                return *std::move(inheritance);
            }
        }
    }
    return {};
}

}  // namespace twinpath::exports::keeper
