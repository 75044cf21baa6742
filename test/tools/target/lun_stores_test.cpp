#include "tools/target/host/lun_stores.hpp"

#include <sys/xattr.h>

#include "test/tools/target/store_fixture.hpp"

namespace twinpath::test {
namespace {

constexpr std::string_view kGivenWwid = "36001405aabbccddeeff0011223344556";

class LunSpecs : public Workspace {
protected:
    Result<target::LunSpec> parse(const std::string& text) {
        return target::LunSpec::parse(path(text), {});
    }
};

TEST_F(LunSpecs, SlipsAreNoFileNames) {
    const auto fails = [&](const std::string& text, std::string_view part) {
        return fails_with(parse(text), Errc::invalid_argument, part);
    };
    EXPECT_TRUE(fails("disk.img,readonly", "did you mean 'read-only'"));
    EXPECT_TRUE(fails("disk.img,ro,size=1M", "did you mean 'read-only'"));
    EXPECT_TRUE(fails("disk.img,blocksize=4096", "did you mean 'block-size'"));
    EXPECT_TRUE(fails("disk.img,wid=1/2", "did you mean 'wwid'"));
    EXPECT_TRUE(fails("disk.img,", "not a LUN setting"));
    for (const char* text :
         {"disk.img;read-only", "disk.img read-only", "disk.img:ro", "men:1G", "mem=1G"}) {
        EXPECT_TRUE(fails(text, "none is made")) << text;
    }
    EXPECT_TRUE(fails_with(target::LunSpec::parse("mem:1G,readonly", {}), Errc::invalid_argument,
                           "'read-only'"));

    ASSERT_TRUE(succeeds("mkdir a,b; touch c,d=e"));
    EXPECT_EQ(must(parse("c,d=e,read-only")).file, path("c,d=e"));
    EXPECT_EQ(must(parse("a,b/my new.img,size=1M")).file, path("a,b/my new.img"));
}

TEST_F(LunSpecs, WwidIsTakenAsItIsShownOrBare) {
    const std::string shown(kGivenWwid);
    for (const std::string& form : {shown, shown.substr(1), "naa." + shown.substr(1),
                                    std::string("0x6001405AABBCCDDEEFF0011223344556")}) {
        EXPECT_EQ(must(parse("disk,wwid=" + form)).wwid.value().as_shown(), shown);
    }
    EXPECT_TRUE(
        fails_with(parse("disk,wwid=" + shown.substr(0, 32)), Errc::invalid_argument, "33 hex"));
    EXPECT_TRUE(fails_with(target::LunSpec::parse("mem:1M,wwid=" + shown, {}),
                           Errc::invalid_argument, "blank"));
}

// Each start() is another run of a target.
class Remembered : public Store {
protected:
    Result<Pointer> start(const std::string& lun, const std::string& state = "state") {
        loop->run_for(1ms);
        stores.emplace(*loop, events, target::LunStateOptions{.state_directory = path(state)});
        return add(lun);
    }
    Result<Pointer> add(const std::string& lun) {
        return stores->open(must(target::LunSpec::parse(path(lun), {})));
    }

    static target::ReservationState reserved(uint64_t hosts) {
        target::ReservationState state{.generation = 7,
                                       .type = scsi::ReservationType::write_exclusive};
        for (uint64_t key = 1; key <= hosts; ++key) {
            state.holder = {{key, verbs::Guid{2}}, IpAddress::from_v4(3)};
            state.keys[state.holder] = key;
        }
        return state;
    }
    bool save(const Pointer& store, const target::ReservationState& state) {
        std::optional<bool> is_saved;
        store->reservations().save(state, [&](bool result) { is_saved = result; });
        wait_until([&] { return is_saved.has_value(); });
        return *is_saved;
    }
    target::ReservationState found(const std::string& lun, const std::string& state = "state") {
        return must(start(lun, state))->reservations().state();
    }
    bool has_attributes() const { return setxattr(directory.c_str(), "user.test", "1", 1, 0) == 0; }

    std::optional<target::LunStores> stores;
    std::string named = ",wwid=" + std::string(kGivenWwid);
};

TEST_F(Remembered, ReservationsOutlastARestartAndAMove) {
    ASSERT_TRUE(save(must(start("disk,size=1M" + named)), reserved(2)));
    EXPECT_EQ(found("disk" + named), reserved(2));
    ASSERT_TRUE(succeeds("cat disk >moved; rm disk"));
    EXPECT_EQ(found("moved" + named), reserved(2));
    EXPECT_EQ(found("moved"), target::ReservationState{});
}

TEST_F(Remembered, ReservationsFollowTheImageToAnotherStateDirectoryAndBack) {
    if (!has_attributes()) {
        GTEST_SKIP() << "the file system has no extended attributes";
    }
    ASSERT_TRUE(save(must(start("disk,size=1M")), reserved(2)));
    EXPECT_EQ(found("disk", "other"), reserved(2));
    ASSERT_TRUE(save(must(start("disk", "other")), reserved(1)));
    EXPECT_EQ(found("disk"), reserved(1));
    ASSERT_TRUE(succeeds("cp -a disk copy"));
    EXPECT_EQ(found("copy"), target::ReservationState{});

    const target::ReservationState most = reserved(target::kMaxRegistrations);
    ASSERT_TRUE(save(must(start("disk")), most));
    const Result<Pointer> elsewhere = start("disk", "other");
    EXPECT_TRUE(elsewhere ? (*elsewhere)->reservations().state() == most
                          : fails_with(elsewhere, Errc::malformed, "--state-dir"));
}

TEST_F(Remembered, ReservationsThatCannotBeSavedDoNotChange) {
    const Pointer store = must(start("disk,size=1M"));
    ASSERT_TRUE(save(store, reserved(1)));
    ASSERT_TRUE(succeeds("mv state away"));
    EXPECT_FALSE(save(store, reserved(2)));
    EXPECT_EQ(store->reservations().state(), reserved(1));
    EXPECT_THAT(events_so_far(), testing::HasSubstr("cannot write the state file"));
}

TEST_F(Remembered, DamagedOrLaterReservationsStopTheLun) {
    ASSERT_TRUE(save(must(start("disk,size=1M")), reserved(1)));
    ASSERT_TRUE(succeeds(R"(sed -i 's/"version":1/"version":2/' state/luns/*.reservations)"));
    EXPECT_TRUE(fails_with(start("disk"), Errc::malformed, "later Twinpath"));
    ASSERT_TRUE(succeeds("truncate -s 0 state/luns/*.reservations"));
    EXPECT_TRUE(fails_with(start("disk"), Errc::malformed, ".reservations' is damaged"));
}

TEST_F(Remembered, MissingImageIsNotMadeAnew) {
    must(start("d\xff%,size=1M" + named));
    EXPECT_THAT(events_so_far(), testing::HasSubstr("created"));
    ASSERT_TRUE(succeeds("rm d*"));
    EXPECT_TRUE(
        fails_with(start("d\xff%,size=1M"), Errc::not_found, "deleted it on purpose, remove"));
    EXPECT_TRUE(
        fails_with(start("dusk,size=1M" + named), Errc::not_found, "must not take the WWID"));
    EXPECT_TRUE(succeeds("test $(ls) = state; rm state/luns/*.image"));
    EXPECT_TRUE(start("d\xff%,size=1M" + named));
}

TEST_F(Remembered, MissingImageIsKnownUnderAnotherSpelling) {
    ASSERT_TRUE(succeeds("mkdir real; ln -s real link"));
    must(start("link/disk,size=1M"));
    ASSERT_TRUE(succeeds("rm real/disk"));
    EXPECT_TRUE(fails_with(start("real/disk,size=1M"), Errc::not_found, "not made anew"));
}

TEST_F(Remembered, WwidOfADeletedDirectoryIsFreeAndBringsNoReservation) {
    ASSERT_TRUE(succeeds("mkdir old"));
    ASSERT_TRUE(save(must(start("old/disk,size=2M" + named)), reserved(1)));
    ASSERT_TRUE(succeeds("rm -r old"));
    EXPECT_TRUE(must(start("disk,size=1M" + named))->reservations().state().keys.empty());
}

TEST_F(Remembered, FreshDirectoryStartsAfreshAndOldRecordsGo) {
    ASSERT_TRUE(succeeds("mkdir a b"));
    ASSERT_TRUE(save(must(start("a/disk,size=1M")), {.generation = 1}));
    must(start("b/disk,size=1M"));
    ASSERT_TRUE(succeeds("rm -r a b; sleep 0.02; mkdir b"));
    EXPECT_TRUE(start("b/disk,size=1M"));
    EXPECT_TRUE(succeeds("test $(ls state/luns | wc -l) = 1"));
}

TEST_F(Remembered, ImageThatHasShrunkIsRefusedEvenWhenMoved) {
    must(must(start("disk,size=1M" + named))->grow(2 * kMiB));
    ASSERT_TRUE(succeeds("truncate -s 1M disk"));
    EXPECT_TRUE(fails_with(start("disk" + named), Errc::io_error, "but had 2097152"));
    ASSERT_TRUE(succeeds("mv disk moved"));
    EXPECT_TRUE(fails_with(start("moved" + named), Errc::io_error, "but had 2097152"));
}

TEST_F(Remembered, LostBlocksStayLostUntilWritten) {
    {
        const Pointer store = must(start("disk,size=1M"));
        ASSERT_TRUE(succeeds("truncate -s 0 disk"));
        wait_until([&] { return events_so_far().find("cut short") != std::string::npos; });
        EXPECT_EQ(write(*store, kMiB - 512, pattern(512, 1)), StoreResult::ok);
        EXPECT_EQ(flush(*store), StoreResult::ok);
    }
    const Pointer store = must(start("disk"));
    EXPECT_EQ(try_read(*store, 0), StoreResult::io_error);
    EXPECT_EQ(read(*store, kMiB - 512, 512), pattern(512, 1));
}

TEST_F(Remembered, ImageThatOthersWriteOrDeleteIsReported) {
    const Pointer store = must(start("disk,size=1M"));
    ASSERT_TRUE(succeeds("echo x | dd of=disk conv=notrunc; rm disk"));
    loop->run_for(10ms);
    EXPECT_THAT(events_so_far(), testing::HasSubstr("open for writing"));
    EXPECT_THAT(events_so_far(), testing::HasSubstr("was deleted"));
}

TEST_F(Remembered, NoFileAndNoWwidIsServedTwice) {
    const Pointer store = must(start("disk,size=1M,read-only"));
    EXPECT_TRUE(fails_with(add("disk,read-only" + named), Errc::in_use, "serve each disk once"));
    EXPECT_TRUE(fails_with(add("new,size=1M,wwid=" + store->wwid().as_shown()), Errc::in_use,
                           "has the WWID of"));
    EXPECT_TRUE(succeeds("test ! -e new"));
}

}  // namespace
}  // namespace twinpath::test
