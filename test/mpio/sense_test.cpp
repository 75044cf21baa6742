#include "test/mpio/script.hpp"

namespace twinpath::test {
namespace {

constexpr scsi::Sense kUnsupportedField{SenseKey::illegal_request, SenseCode::invalid_field_in_cdb};

class Senses : public ScriptedTest {
protected:
    IoStatus zero(bool must_deallocate) {
        Io io;
        io.operation = Operation::write_zeroes;
        io.length = older.size();
        io.may_deallocate = true;
        io.must_deallocate = must_deallocate;
        disk().submit(io);
        return finish(io);
    }
};

TEST_F(Senses, DeferredSenseNeitherFailsNorCompletesTheCommandThatCarriesIt) {
    start();
    for (const SenseKey key : {SenseKey::medium_error, SenseKey::recovered_error,
                               SenseKey::data_protect, SenseKey::illegal_request}) {
        const Buffer data = pattern(512, to_underlying(key));
        refusals = {{Opcode::write_16, {key, SenseCode::unrecovered_read_error, true}}};
        EXPECT_EQ(write(0, data), IoStatus::ok);
        EXPECT_EQ(store().peek(0, data.size()), data);
    }
}

TEST_F(Senses, UnitThatIsNotReadyYetIsWaitedFor) {
    start();
    for (const int code : {0x0401, 0x0404, 0x0405, 0x0406, 0x0407, 0x0408, 0x0409, 0x0414}) {
        refusals = {{Opcode::write_16, {SenseKey::not_ready, static_cast<SenseCode>(code)}, 100}};
        EXPECT_EQ(finish(submit_write(0, older), 30s), IoStatus::ok) << code;
    }
    // It needs somebody's hand.
    refusals = {{Opcode::write_16, {SenseKey::not_ready, SenseCode{0x0403}}}};
    EXPECT_EQ(write(0, older), IoStatus::device_error);
}

TEST_F(Senses, BusyUnitIsWaitedForAsLongAsAPathWouldBe) {
    options.no_path_timeout.reset();
    start();
    target.fault("busy for 200s");
    host->multipath->rescan();
    const Io& io = submit_write(0, older);
    EXPECT_GT(time_until([&] { return io.status.has_value(); }, 201s), 199s);
    EXPECT_EQ(io.status, IoStatus::ok);
    EXPECT_EQ(target.status().counters.logins, 2);
}

TEST_F(Senses, NoPassingTroubleInAScanDropsALun) {
    for (const Opcode opcode : {Opcode::inquiry, Opcode::service_action_in_16}) {
        for (const scsi::Sense sense :
             {scsi::Sense{SenseKey::aborted_command}, scsi::Sense{SenseKey::hardware_error},
              scsi::Sense{SenseKey::not_ready, SenseCode{0x0407}},
              scsi::Sense{SenseKey::illegal_request, SenseCode::none, true}}) {
            for (const unsigned times : {2, 50}) {
                host.reset();
                refusals = {{opcode, sense, times}};
                start();
                await(
                    [&] {
                        return !host->multipath->disks().empty() && disk().paths().size() == 2 &&
                               disk().state() == mpio::DiskState::healthy;
                    },
                    60s);
                EXPECT_EQ(write(0, older), IoStatus::ok);
            }
        }
    }
}

TEST_F(Senses, ChangedInquiryDataIsReadBeforeAnotherWrite) {
    start();
    prefer(0);
    commands.clear();
    refusals = {{Opcode::write_16, {SenseKey::unit_attention, SenseCode::inquiry_changed}}};
    EXPECT_EQ(write(0, older), IoStatus::ok);
    EXPECT_GT(count_of(Opcode::inquiry), 0);
    EXPECT_EQ(commands.back()[0], to_underlying(Opcode::write_16));
}

TEST_F(Senses, OneRefusalDoesNotTurnWriteSameOff) {
    start();
    for (const scsi::Sense sense : {kUnsupportedField, scsi::Sense{SenseKey::illegal_request,
                                                                   SenseCode::lun_not_supported}}) {
        ASSERT_EQ(write(0, older), IoStatus::ok);
        refusals = {{Opcode::write_same_16, sense}};
        EXPECT_EQ(zero(false), IoStatus::ok);
        EXPECT_EQ(read(0, older.size()), Buffer(older.size()));
        EXPECT_EQ(zero(false), IoStatus::ok);
        EXPECT_EQ(store().seen.back().operation, target::StoreOperation::discard);
    }
}

TEST_F(Senses, WithoutWriteSameZerosAreWrittenButNeverForADiscard) {
    start();
    ASSERT_EQ(write(0, older), IoStatus::ok);
    refusals = {{Opcode::write_same_16, kUnsupportedField, kAlways}};
    EXPECT_EQ(zero(true), IoStatus::unsupported);
    EXPECT_EQ(read(0, older.size()), older);
    EXPECT_EQ(zero(false), IoStatus::ok);
    EXPECT_EQ(read(0, older.size()), Buffer(older.size()));
}

}  // namespace
}  // namespace twinpath::test
