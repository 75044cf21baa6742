#include "hca_emu/wire/crc32.hpp"
#include "hca_emu/wire/icrc.hpp"
#include "test/hca_emu/link/link_support.hpp"
#include "transport/io/random.hpp"

namespace twinpath::test {
namespace {

TEST(Crc32, HasTheStandardCheckValue) {
    EXPECT_EQ(emu::crc32(0, std::as_bytes(std::span(std::string_view("123456789")))), 0xcbf43926);
}

TEST(Crc32, AgreesWithTheDefinitionAtAnyLengthAndAlignment) {
    Random random(1);
    const Buffer source = pattern(4400, 1);
    for (size_t size = 0; size < 4300; size += size < 700 ? 1 : 13) {
        const ConstBytes bytes = ConstBytes(source).subspan(random.below(64), size);
        const auto so_far = static_cast<uint32_t>(random.next());
        const uint32_t expected = crc32_bit_by_bit(so_far, bytes);
        ASSERT_EQ(emu::crc32(so_far, bytes), expected) << size;

        Buffer copy(size + 1, std::byte{0x55});
        ASSERT_EQ(emu::copy_with_crc32(so_far, bytes, copy), expected) << size;
        ASSERT_TRUE(same_bytes(ConstBytes(copy).first(size), bytes));
        ASSERT_EQ(copy.back(), std::byte{0x55});
    }
}

TEST(Crc32, APacketIsSealedAlikeHoweverItIsCut) {
    Random random(2);
    const emu::Datagram datagram{{IpAddress::from_v4(1), 1}, {IpAddress::from_v4(2), 2}, 7};
    for (uint64_t round = 0; round < 300; ++round) {
        const Buffer packet = pattern(emu::kShortestRocePacket + random.below(4150), round);
        std::vector<ConstBytes> pieces;
        for (ConstBytes rest = packet; !rest.empty(); rest = rest.subspan(pieces.back().size())) {
            const size_t size = random.below(random.below(2) == 0 ? 20 : 4000);
            pieces.push_back(rest.first(std::min(size, rest.size())));
        }
        Buffer payload(packet.size() + emu::kIcrcSize);
        emu::seal_packet(datagram, pieces, payload);
        ASSERT_TRUE(same_bytes(ConstBytes(payload).first(packet.size()), packet));
        ASSERT_EQ(emu::load_icrc(payload), emu::compute_icrc(datagram, packet));
    }
}

}  // namespace
}  // namespace twinpath::test
