#include "test/tools/target/raw_initiator.hpp"
#include "tools/target/host/admission.hpp"
#include "tools/target/host/lun_spec.hpp"

namespace twinpath::test {
namespace {

// LUN 0 names nobody. LUN 1 is for those that a test gives it.
class LunAccess : public SrpFixture {
protected:
    static constexpr std::string_view kBothLuns =
        "00000010 00000000 0000000000000000 0001000000000000";
    static constexpr std::string_view kOnlyLun0 = "00000008 00000000 0000000000000000";
    static constexpr std::string_view kOnlyLun1 = "00000008 00000000 0001000000000000";

    void add_lun_for(const std::vector<std::string>& entries) {
        if (!target) {
            start_target();
        }
        target::LunOptions lun;
        for (const std::string& entry : entries) {
            must(lun.allowed.add(entry));
        }
        must(target->add_lun(1, std::make_shared<TestStore>(kMiB, 2), lun));
    }

    std::string address(size_t path) const { return hosts[path].address.to_string(); }
    static std::string id(uint64_t initiator) {
        return login_for(initiator).nexus.initiator.to_string();
    }

    std::optional<scsi::SenseCode> refusal(
        RawChannel& channel, uint32_t lun, std::string_view cdb,
        srp::DataDirection direction = srp::DataDirection::from_target) {
        channel.lun = lun;
        const srp::Tag tag = channel.direct(cdb, direction, 0, 512);
        settle();
        const std::optional<scsi::Sense> sense = channel.answers.at(tag).sense;
        return sense ? std::optional(sense->code) : std::nullopt;
    }

    bool lists(RawChannel& channel, std::string_view report) {
        const Buffer expected = from_hex(report);
        return !refusal(channel, 0, "a0 00 00 000000 00000200") &&
               std::ranges::equal(channel.memory(0, expected.size()), expected);
    }

    static constexpr scsi::SenseCode kUnknownLun{0x2500};
};

TEST_F(LunAccess, AnotherHostNeitherSeesNorReachesTheLun) {
    add_lun_for({address(0)});
    RawChannel& owner = connect(login_for(1, 2), 0);
    RawChannel& other = connect(login_for(2, 2), 1);
    EXPECT_TRUE(lists(owner, kBothLuns));
    EXPECT_TRUE(lists(other, kOnlyLun0));
    EXPECT_FALSE(refusal(other, 1, "12 00 00 0024"));
    EXPECT_EQ(other.memory(0, 1)[0], std::byte{0x7f});
    for (const char* cdb :
         {"00", "12 01 83 00ff", "25", "28 00 00000000 00 0001", "5e 00 0000000000 0100"}) {
        EXPECT_EQ(refusal(other, 1, cdb), kUnknownLun) << cdb;
        EXPECT_FALSE(refusal(owner, 1, cdb)) << cdb;
    }
    for (const char* cdb : {"2a 00 00000000 00 0001", "5f 06 00 0000 00000018"}) {
        EXPECT_EQ(refusal(other, 1, cdb, srp::DataDirection::to_target), kUnknownLun) << cdb;
    }
    for (const auto function : {srp::TaskFunction::lun_reset, srp::TaskFunction::clear_task_set}) {
        const srp::Tag tag = other.manage(function);
        settle();
        EXPECT_EQ(other.answers.at(tag).code, srp::ResponseCode::failed);
    }
    EXPECT_EQ(target->status().luns[1].resets, 0U);
    EXPECT_FALSE(refusal(owner, 1, "00"));
}

TEST_F(LunAccess, AnotherHostHearsNothingOfTheLun) {
    options.announce_by_async_event = true;
    RawChannel& owner = connect(login_for(1, 2), 0);
    RawChannel& other = connect(login_for(2, 2), 1);
    add_lun_for({id(1)});
    must(target->resize_lun(1, 2 * kMiB));
    owner.lun = 1;
    owner.manage(srp::TaskFunction::lun_reset);
    settle();
    EXPECT_EQ(refusal(other, 1, "00"), kUnknownLun);
    must(target->remove_lun(1));
    EXPECT_FALSE(refusal(other, 0, "00"));
    EXPECT_EQ(owner.events.size(), 3U);
    EXPECT_TRUE(other.events.empty());
}

TEST_F(LunAccess, NeedsBothAddressAndIdIfBothAreListed) {
    add_lun_for({address(0), id(1)});
    srp::LoginRequest shared = login_for(1);
    shared.multichannel = true;
    RawChannel& elsewhere = connect(shared, 1);
    EXPECT_TRUE(lists(connect(shared, 0), kBothLuns));
    EXPECT_TRUE(lists(elsewhere, kOnlyLun0));
    EXPECT_TRUE(lists(connect(login_for(2), 0), kOnlyLun0));
}

TEST_F(LunAccess, AHostThatOnlyALunNamesGetsOnlyThatLun) {
    options.screen_peer = [](const IpAddress&) { return Error{Errc::permission_denied, "no"}; };
    options.may_be_guest = [](const IpAddress&) { return true; };
    add_lun_for({address(0)});
    RawChannel& guest = connect(login_for(1, 2), 0);
    EXPECT_TRUE(lists(guest, kOnlyLun1));
    EXPECT_EQ(refusal(guest, 0, "00"), kUnknownLun);
    EXPECT_TRUE(connect(login_for(2, 2), 1).rejected);
}

TEST_F(LunAccess, TheTargetsOwnListAndItsRuleForUsersStillHold) {
    target::Admission admission;
    target::TargetOptions unlisted;
    admission.apply({}, unlisted);
    EXPECT_TRUE(unlisted.may_be_guest(must(IpAddress::parse("192.0.2.7"))));
    EXPECT_FALSE(unlisted.may_be_guest(must(IpAddress::parse("127.0.0.9"))));

    must(admission.allow(address(1)));
    admission.apply({}, options);
    add_lun_for({address(0)});
    EXPECT_TRUE(connect(login_for(1, 2), 0).rejected);
}

TEST_F(LunAccess, AnEntryMustNameOneHost) {
    for (const char* entry : {"any", "0.0.0.0", "10.0.0.0/8", ""}) {
        EXPECT_TRUE(fails_with(target::LunSpec::parse(std::string("mem:1M,allow=") + entry, {}),
                               Errc::invalid_argument, "names no host"))
            << entry;
    }
}

}  // namespace
}  // namespace twinpath::test
