#include "tools/host/socket_table.hpp"

#include <fmt/core.h>

#include <sstream>

#include "tools/common/text_file.hpp"
#include "transport/io/files.hpp"
#include "transport/io/units.hpp"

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

std::string read_socket_tables(std::initializer_list<std::string_view> names) {
    constexpr size_t kLargestTable = 64 * kMiB;
    std::string tables;
    for (const std::string_view name : names) {
        if (const auto table =
                read_file(fmt::format("/proc/self/net/{}", name), kLargestTable, "")) {
            tables += *table;
        }
    }
    return tables;
}

std::vector<UdpSocket> sockets_in_udp_table(std::string_view table, const Endpoint& local) {
    constexpr size_t kFieldsBeforeOwner = 5;
    // An IPv6 socket may be bound to an IPv4 address too.
    const std::string long_name = table_name(local, 0);
    const std::string short_name = local.address.is_v4() ? table_name(local, 3) : long_name;
    std::vector<UdpSocket> sockets;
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
        UdpSocket socket;
        sockets.push_back(fields >> socket.owner >> field >> socket.inode ? socket : UdpSocket{});
    }
    return sockets;
}

std::optional<uint64_t> inode_in_unix_table(std::string_view table, std::string_view name) {
    const std::string ending = fmt::format(" @{}", name);
    while (!table.empty()) {
        if (std::string_view line = tools::take_line(table); line.ends_with(ending)) {
            line.remove_suffix(ending.size());
            return parse_digits<uint64_t>(line.substr(line.rfind(' ') + 1));
        }
    }
    return std::nullopt;
}

}  // namespace twinpath::host
