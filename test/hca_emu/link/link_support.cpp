#include "test/hca_emu/link/link_support.hpp"

#include <cstdio>
#include <numeric>

namespace twinpath::test {

Buffer numbered_packet(uint32_t number, size_t size) {
    Buffer packet = pattern(size, number);
    store(packet, 0, Be32(number));
    return packet;
}

std::vector<uint32_t> sequence(uint32_t first, uint32_t end) {
    std::vector<uint32_t> numbers(end - first);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
}

bool send(emu::Link& link, const IpAddress& to, ConstBytes packet) {
    const size_t middle = packet.size() / 2;
    const std::array pieces{packet.first(middle), packet.subspan(middle)};
    return link.try_send({to, pieces});
}

uint64_t counter(const emu::Link& link, std::string_view name) {
    return value_of(link.counters(), name);
}

uint32_t crc32_bit_by_bit(uint32_t so_far, ConstBytes bytes) {
    uint32_t crc = ~so_far;
    for (const std::byte byte : bytes) {
        crc ^= to_underlying(byte);
        for (int bit = 0; bit < 8; ++bit) {
            crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
        }
    }
    return ~crc;
}

bool has_valid_icrc(ConstBytes ip_packet) {
    Buffer input(ip_packet.begin(), ip_packet.end() - 4);
    const auto set_to_ones = [&](std::initializer_list<size_t> offsets) {
        for (const size_t offset : offsets) {
            input.at(offset) = std::byte{0xff};
        }
    };
    const bool is_v4 = input.at(0) >> 4 == std::byte{4};
    if (is_v4) {
        set_to_ones({1, 8, 10, 11});
    } else {
        input.at(0) |= std::byte{0x0f};
        set_to_ones({1, 2, 3, 7});
    }
    const size_t udp = is_v4 ? 20 : 40;
    set_to_ones({udp + 6, udp + 7, udp + 8 + 4});
    input.insert(input.begin(), 8, std::byte{0xff});

    const uint32_t crc = crc32_bit_by_bit(0, input);
    Buffer icrc;
    for (const int shift : {0, 8, 16, 24}) {
        icrc.push_back(static_cast<std::byte>(crc >> shift));
    }
    return same_bytes(ip_packet.last(4), icrc);
}

std::optional<std::string> output_of(const std::string& command) {
    // NOLINTNEXTLINE(bugprone-command-processor): the commands are the tests' own
    FILE* pipe = popen(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str(), "r");
    if (pipe == nullptr) {
        return std::nullopt;
    }
    std::string output;
    for (int character = fgetc(pipe); character != EOF; character = fgetc(pipe)) {
        output += static_cast<char>(character);
    }
    return pclose(pipe) == 0 ? std::optional(output) : std::nullopt;
}

void Recorder::on_packet(const emu::InboundPacket& packet) {
    arrivals.push_back({packet.source, Buffer(packet.bytes.begin(), packet.bytes.end()),
                        packet.integrity, scheduler_.now(), packet.met_congestion});
}

std::vector<uint32_t> Recorder::numbers() const {
    std::vector<uint32_t> result;
    result.reserve(arrivals.size());
    for (const Arrival& arrival : arrivals) {
        result.push_back(load<Be32>(arrival.bytes)->get());
    }
    return result;
}

}  // namespace twinpath::test
