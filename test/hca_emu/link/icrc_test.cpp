#include "hca_emu/wire/icrc.hpp"

#include "test/hca_emu/link/link_support.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

using emu::Datagram;

Datagram v4_datagram(uint16_t id) {
    return {{ip("192.0.2.1"), 49152}, {ip("192.0.2.2"), 4791}, id};
}

Datagram v6_datagram() {
    return {{ip("2001:db8::1"), 49152}, {ip("2001:db8::2"), 4791}};
}

Buffer sealed(const Datagram& datagram, Buffer packet) {
    const uint32_t icrc = emu::compute_icrc(datagram, packet);
    packet.resize(packet.size() + emu::kIcrcSize);
    emu::store_icrc(packet, icrc);
    return packet;
}

TEST(Icrc, MatchesKnownVectors) {
    const std::string packet = "0a00ffff 00000011 80000001" + std::string(32, '0');
    EXPECT_EQ(sealed(v4_datagram(0), from_hex(packet)), from_hex(packet + "d9a1858c"));
    EXPECT_EQ(sealed(v4_datagram(0x1234), from_hex(packet)), from_hex(packet + "954663d5"));
    EXPECT_EQ(sealed(v6_datagram(), from_hex(packet)), from_hex(packet + "3b37f82f"));
}

TEST(Icrc, AgreesWithABitwiseCrcOverRealHeaders) {
    for (const size_t size : {12, 13, 28, 255, 1040, 4128}) {
        const auto udp_length = static_cast<uint16_t>(8 + size + 4);
        Buffer v4 = from_hex("45b8 0000 beef 4000 3f11 1234 c0000201 c0000202 c000 12b7 0000 5678");
        store(v4, 2, Be16(static_cast<uint16_t>(20 + udp_length)));
        store(v4, 24, Be16(udp_length));
        const Buffer v4_payload = sealed(v4_datagram(0xbeef), pattern(size, 1));
        v4.insert(v4.end(), v4_payload.begin(), v4_payload.end());
        EXPECT_TRUE(has_valid_icrc(v4)) << size;

        Buffer v6 = from_hex(
            "6b812345 0000 11 3f 20010db8000000000000000000000001"
            "20010db8000000000000000000000002 c000 12b7 0000 5678");
        store(v6, 4, Be16(udp_length));
        store(v6, 44, Be16(udp_length));
        const Buffer v6_payload = sealed(v6_datagram(), pattern(size, 2));
        v6.insert(v6.end(), v6_payload.begin(), v6_payload.end());
        EXPECT_TRUE(has_valid_icrc(v6)) << size;
    }
}

TEST(Icrc, RecoversTheIdFromAnyWrongGuess) {
    Random random(1);
    for (size_t size = 12; size < 4200; size += 7) {
        const auto id = static_cast<uint16_t>(random.next());
        const auto guess = static_cast<uint16_t>(random.next());
        const Buffer payload = sealed(v4_datagram(id), Buffer(size, std::byte{0x5a}));
        ASSERT_EQ(emu::verify_icrc(v4_datagram(guess), payload), id) << size;
    }
}

TEST(Icrc, NoSingleFlippedBitPassesForAnotherId) {
    for (const Datagram& datagram : {v4_datagram(0), v6_datagram()}) {
        for (const size_t size : {16, 276, 1036, 4108, 4128}) {
            Buffer payload = sealed(datagram, pattern(size, 3));
            for (size_t bit = 0; bit < payload.size() * 8; ++bit) {
                payload[bit / 8] ^= std::byte{1} << (bit % 8);
                const bool passes = emu::verify_icrc(datagram, payload).has_value();
                ASSERT_EQ(passes, bit / 8 == emu::kIcrcMaskedByte) << size << " " << bit;
                payload[bit / 8] ^= std::byte{1} << (bit % 8);
            }
        }
    }
}

TEST(Icrc, CoversAddressesAndPorts) {
    const Buffer payload = sealed(v4_datagram(0), pattern(64, 4));
    Datagram translated = v4_datagram(0);
    translated.source.port = 4791;
    EXPECT_FALSE(emu::verify_icrc(translated, payload));
    translated = v4_datagram(0);
    translated.destination.address = ip("192.0.2.3");
    EXPECT_FALSE(emu::verify_icrc(translated, payload));
}

TEST(Icrc, RefusesAPayloadTooShortForABth) {
    EXPECT_FALSE(emu::verify_icrc(v4_datagram(0), pattern(15, 5)));
}

}  // namespace
}  // namespace twinpath::test
