#include "tools/host/socket_table.hpp"

#include <fmt/core.h>

#include <sstream>

#include "tools/common/text_file.hpp"

namespace twinpath::host {
namespace {

// The kernel prints the address as words in the machine's byte order.
std::string table_name(const Endpoint& local, size_t first_word) {
    std::array<uint32_t, 4> words{};
    std::memcpy(words.data(), local.address.gid.data(), sizeof(words));
    std::string name;
    for (const uint32_t word : std::span(words).subspan(first_word)) {
        name += fmt::format("{:08X}", word);
    }
    return name + fmt::format(":{:04X}", local.port);
}

}  // namespace

std::vector<uid_t> owners_in_socket_table(std::string_view table, const Endpoint& local) {
    constexpr size_t kFieldsBeforeOwner = 5;
    // An IPv6 socket may be bound to an IPv4 address too.
    const std::string long_name = table_name(local, 0);
    const std::string short_name = local.address.is_v4() ? table_name(local, 3) : long_name;
    std::vector<uid_t> owners;
    while (!table.empty()) {
        std::istringstream fields{std::string(tools::take_line(table))};
        std::string field;
        fields >> field >> field;
        if (field != short_name && field != long_name) {
            continue;
        }
        for (size_t skipped = 0; skipped < kFieldsBeforeOwner; ++skipped) {
            fields >> field;
        }
        uid_t owner = 0;
        owners.push_back(fields >> owner ? owner : static_cast<uid_t>(-1));
    }
    return owners;
}

}  // namespace twinpath::host
