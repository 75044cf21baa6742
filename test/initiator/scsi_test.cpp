#include <gtest/gtest.h>

#include "initiator/scsi/commands.hpp"
#include "initiator/scsi/lun_info.hpp"
#include "test/support/pattern.hpp"
#include "transport/io/random.hpp"
#include "transport/io/text.hpp"
#include "transport/scsi/reservations.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::scsi {
namespace {

using test::Buffer;
using test::from_hex;

// Vendor text, the port's own NAA name, the unit's NAA name, and port group 2.
constexpr std::string_view kIdentification =
    "00830028 02010004 41424344 01130008 5fffffffffffffff 01030008 5001405000000001"
    "01150004 00000002";
constexpr std::string_view kCapacity = "00000001ffffffff 00001000 0000 c0";
constexpr std::string_view kLunList =
    "00000018 00000000 0002000000000000 0000000000000000"
    "0002000000000000";
constexpr std::string_view kPortGroups =
    "0000001c 008f0001 00000002 00000001 00000003 828f0002 00000001 00000002";
constexpr std::string_view kKeys = "00000007 00000010 000000000000000a 000000000000000b";
constexpr std::string_view kReservation = "00000007 00000010 000000000000000a 0000000000 05 0000";

std::string hex_of(const Cdb& cdb) {
    return to_hex(bytes_of(cdb));
}

TEST(ScsiCommands, HaveTheLayoutOfTheStandard) {
    EXPECT_EQ(hex_of(read({0x100000002, 3})), "88000000000100000002000000030000");
    EXPECT_EQ(hex_of(write({1, 2}, true)), "8a080000000000000001000000020000");
    EXPECT_EQ(hex_of(write_same({1, 2}, true)), "93080000000000000001000000020000");
    EXPECT_EQ(hex_of(unmap()), "42000000000000001800000000000000");
    EXPECT_EQ(hex_of(read_capacity(32)), "9e100000000000000000000000200000");
    EXPECT_EQ(hex_of(set_port_groups()), "a40a0000000000000008000000000000");
    EXPECT_EQ(hex_of(reserve_in(ReserveInAction::read_reservation, 0x2000)),
              "5e010000000000200000000000000000");
    EXPECT_EQ(hex_of(reserve_out(ReserveOutAction::preempt, ReservationType::exclusive_access)),
              "5f040300000000001800000000000000");
}

TEST(ScsiReplies, SenseComesInTwoFormats) {
    const Sense reset{SenseKey::unit_attention, SenseCode::lun_reset};
    EXPECT_EQ(parse_sense(from_hex("f0 00 06 00000000 0a 00000000 2903 00000000")), reset);
    EXPECT_EQ(parse_sense(from_hex("72 06 2903 00000000")), reset);
    EXPECT_FALSE(parse_sense(from_hex("70 00")));
    EXPECT_FALSE(parse_sense(from_hex("00 00 06 00")));
    EXPECT_EQ(describe(reset), "unit attention (06/29/03)");
}

TEST(ScsiReplies, DescribeAUnit) {
    LunInfo info;
    parse_identification(from_hex(kIdentification), info);
    parse_capacity(from_hex(kCapacity), info);
    parse_port_groups(from_hex(kPortGroups), info);
    EXPECT_EQ(info.wwid, "35001405000000001");
    EXPECT_EQ(info.blocks, uint64_t{1} << 33);
    EXPECT_EQ(info.block_size, 4096);
    EXPECT_TRUE(info.is_thin && info.unmapped_reads_zero);
    EXPECT_EQ(info.access, AccessState::standby);
    EXPECT_EQ(parse_lun_list(from_hex(kLunList)),
              (std::vector{srp::lun_from_number(0), srp::lun_from_number(2)}));
}

TEST(ScsiReplies, ImpossibleCapacityRulesAUnitOut) {
    for (const char* hex : {"0000000000000001 00000208 000000", "0000000000000001 00000000 000000",
                            "ffffffffffffffff 00000200 000000"}) {
        LunInfo info{.is_disk = true};
        parse_capacity(from_hex(hex), info);
        EXPECT_FALSE(info.is_disk) << hex;
    }
}

TEST(ScsiReplies, KeysAndReservationMustBeWhole) {
    ReservationStatus status;
    ASSERT_TRUE(parse_keys(from_hex(kKeys), status));
    ASSERT_TRUE(parse_reservation(from_hex(kReservation), status));
    EXPECT_EQ(status.generation, 7);
    EXPECT_EQ(status.keys, (std::vector{ReservationKey{0xa}, ReservationKey{0xb}}));
    EXPECT_EQ(status.reservation, (Reservation{ReservationKey{0xa},
                                               ReservationType::write_exclusive_registrants_only}));
    EXPECT_FALSE(parse_keys(from_hex("00000007 00000010 000000000000000a"), status));
    EXPECT_FALSE(parse_reservation(from_hex("00000007 00000008 000000000000000a"), status));
}

TEST(ScsiReplies, DamagedOrShortRepliesGiveNothingImpossible) {
    const std::array samples{from_hex(kIdentification), from_hex(kCapacity), from_hex(kLunList),
                             from_hex(kPortGroups),     from_hex(kKeys),     test::pattern(64, 1)};
    Random random(1);
    for (size_t round = 0; round < 20000; ++round) {
        const Buffer& sample = samples.at(round % samples.size());
        Buffer reply(sample.data(), sample.data() + 1 + random.below(sample.size()));
        reply[random.below(reply.size())] = static_cast<std::byte>(random.next());
        LunInfo info;
        for (const auto parse : {parse_inquiry, parse_identification, parse_capacity,
                                 parse_block_limits, parse_caching_mode, parse_port_groups}) {
            parse(reply, info);
        }
        ReservationStatus status;
        parse_keys(reply, status);
        parse_reservation(reply, status);
        ASSERT_LE(8 * (parse_lun_list(reply).size() + status.keys.size()), 2 * reply.size());
        ASSERT_EQ(info.block_size % 512, 0);
        ASSERT_EQ(info.vendor, printable(info.vendor));
        ASSERT_FALSE(describe(parse_sense(reply).value_or(Sense{})).empty());
    }
}

}  // namespace
}  // namespace twinpath::scsi
