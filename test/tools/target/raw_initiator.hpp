#pragma once

#include <deque>
#include <map>

#include "hca_emu/link/faulty_link.hpp"
#include "hca_emu/link/sim_link.hpp"
#include "test/tools/target/test_store.hpp"
#include "tools/target/target.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/io/sim_scheduler.hpp"
#include "transport/scsi/codes.hpp"
#include "transport/srp/information_units.hpp"

namespace twinpath::test {

// An emulated HCA on the simulated network.
struct SimHost {
    SimHost(Scheduler& scheduler, emu::SimNetwork& network, uint32_t number);

    IpAddress address;
    emu::FaultyLink* link = nullptr;
    std::shared_ptr<verbs::Device> device;
};

// One SRP channel that sends what it is told to, right or wrong, and records what comes back.
class RawChannel final : verbs::ConnectionObserver {
public:
    struct Answer {
        uint8_t status = 0;
        int32_t credits = 0;
        srp::Residual residual;
        std::optional<srp::ResponseCode> code;
        std::optional<scsi::Sense> sense;
        Buffer raw_sense;
    };

    RawChannel(SimHost& host, const Endpoint& target, ConstBytes login);

    void send_bytes(ConstBytes iu);
    template <typename Message>
    void send(const Message& message) {
        Buffer iu(target::kMaxIuSize);
        send_bytes(ConstBytes(iu).first(srp::encode(message, iu)));
    }
    void disconnect() { connection_.reset(); }

    // Memory that the target may read and write.
    Bytes memory(size_t offset, size_t length) const;
    srp::Descriptor describe(size_t offset, size_t length) const;

    // Each sends one request, and returns its tag. Commands go to `lun`.
    srp::Tag command(std::string_view cdb, const srp::DataBuffer& data = {});
    srp::Tag direct(std::string_view cdb, srp::DataDirection direction, size_t offset,
                    size_t length);
    // The data lies in memory() at the same offset as on the disk.
    srp::Tag read(size_t offset, size_t length);
    srp::Tag write(size_t offset, const Buffer& data);
    srp::Tag manage(srp::TaskFunction function, srp::Tag managed = {});

    bool is_good(srp::Tag tag) const;

    uint32_t lun = 0;
    std::optional<srp::LoginResponse> accepted;
    std::optional<srp::LoginReject> rejected;
    bool is_disconnected = false;
    int32_t credits = 0;
    std::map<srp::Tag, Answer> answers;
    size_t credit_requests = 0;
    std::vector<std::pair<srp::Lun, scsi::Sense>> events;
    bool was_logged_out = false;

private:
    void on_established(ConstBytes private_data) override;
    void on_connect_failed(const verbs::ConnectFailure& failure) override;
    void on_disconnected() override { is_disconnected = true; }

    void post_receive(uint64_t index);
    void poll();
    void take(const srp::TargetIu& iu);
    srp::Tag spend_credit();

    uint64_t next_tag_ = 1;
    size_t send_offset_ = 0;
    PageBuffer memory_;
    std::unique_ptr<verbs::Context> context_;
    std::unique_ptr<verbs::ProtectionDomain> domain_;
    verbs::MemoryRegion region_;
    std::unique_ptr<verbs::CompletionQueue> completions_;
    std::unique_ptr<verbs::QueuePair> queue_pair_;
    std::unique_ptr<verbs::Connection> connection_;
};

// A target with two ports and a TestStore at LUN 0, and two HCAs from which to reach it.
class SrpFixture : public testing::Test {
protected:
    static constexpr verbs::Guid kTargetGuid{0x7a69e7};
    static constexpr uint64_t kDiskSize = 16 * kMiB;

    SrpFixture();

    // With `options` as they are by then. connect() calls it if the test has not.
    void start_target();
    static srp::LoginRequest login_for(uint64_t initiator, std::optional<uint64_t> epoch = {});
    // From host `path` to port `path`. Time passes for the answer.
    RawChannel& connect(ConstBytes login, size_t path = 0);
    RawChannel& connect(const srp::LoginRequest& login, size_t path = 0);
    void inject(target::FaultKind kind) { must(target->inject_fault({.kind = kind})); }
    void settle() { scheduler.run_for(20ms); }
    target::TargetCounters counters() const { return target->status().counters; }

    SimScheduler scheduler;
    events::Sink event_sink;
    emu::SimNetwork network{scheduler, 1};
    std::deque<SimHost> ports;
    std::deque<SimHost> hosts;
    target::TargetOptions options{.guid = kTargetGuid, .instance = 1};
    std::optional<target::PortLimits> second_port_limits;
    std::shared_ptr<TestStore> store = std::make_shared<TestStore>(kDiskSize, 1);
    std::unique_ptr<target::Target> target;
    std::deque<RawChannel> channels;
};

// For READ (16) or WRITE (16), on blocks of 512 bytes.
std::string transfer_cdb(scsi::Opcode opcode, size_t offset, size_t length);

}  // namespace twinpath::test
