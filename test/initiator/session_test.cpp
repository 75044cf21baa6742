// A session against a target whose every answer the test writes.

#include "test/support/stack.hpp"

namespace twinpath::test {
namespace {

using initiator::Outcome;
using srp::ResponseCode;
using srp::TaskFunction;
using testing::HasSubstr;

class ScriptedTarget final : verbs::ConnectionObserver {
public:
    explicit ScriptedTarget(verbs::Device& device)
        : context_(must(device.open_ca({}))),
          domain_(must(context_->create_protection_domain(nullptr))),
          region_(must(domain_->register_memory(memory_, verbs::Access::local_write))),
          sends_(must(context_->create_completion_queue({.capacity = kSlots}))),
          receives_(must(context_->create_completion_queue({.capacity = kSlots}))),
          queue_pair_(must(domain_->create_queue_pair({.send_completions = sends_.get(),
                                                       .receive_completions = receives_.get(),
                                                       .send_depth = kSlots,
                                                       .receive_depth = kSlots}))) {
        must(queue_pair_->move_to_init({}));
        for (size_t slot = 0; slot < kSlots; ++slot) {
            const verbs::LocalSegment segment = region_.local(slot * kSlotSize, kSlotSize);
            must(queue_pair_->post_receive({.id = slot, .segments = {&segment, 1}}));
        }
        listener_ = must(context_->listen(srp::kDefaultServicePort, [this](auto request) {
            const Buffer response =
                encode(srp::LoginResponse{.request_limit = kSlots, .max_initiator_iu = kSlotSize});
            connection_ = must(request->accept(*queue_pair_, {.private_data = response}, *this));
        }));
    }

    std::optional<srp::InitiatorIu> receive() {
        verbs::Completion done;
        if (receives_->poll({&done, 1}) == 0) {
            return std::nullopt;
        }
        return srp::parse_initiator_iu(Bytes(memory_).subspan(done.id * kSlotSize, done.length),
                                       {});
    }

    // Sends only `keep` bytes of it, if that is given.
    void send(const srp::Response& response, std::optional<size_t> keep = {}) {
        const size_t offset = (kSlots + sent_++) * kSlotSize;
        const size_t length = encode(response, Bytes(memory_).subspan(offset));
        const verbs::LocalSegment segment = region_.local(offset, keep.value_or(length));
        must(queue_pair_->post_send({.opcode = verbs::Opcode::send, .segments = {&segment, 1}}));
    }

private:
    static constexpr uint32_t kSlots = 8;
    static constexpr size_t kSlotSize = 128;

    void on_established(ConstBytes /*private_data*/) override {}
    void on_connect_failed(const verbs::ConnectFailure& /*failure*/) override {}
    void on_disconnected() override {}

    Buffer memory_ = Buffer(kSlotSize * kSlots * 2);
    size_t sent_ = 0;
    std::unique_ptr<verbs::Context> context_;
    std::unique_ptr<verbs::ProtectionDomain> domain_;
    verbs::MemoryRegion region_;
    std::unique_ptr<verbs::CompletionQueue> sends_;
    std::unique_ptr<verbs::CompletionQueue> receives_;
    std::unique_ptr<verbs::QueuePair> queue_pair_;
    std::unique_ptr<verbs::Listener> listener_;
    std::unique_ptr<verbs::Connection> connection_;
};

class SessionTest : public testing::Test,
                    public Stack,
                    public initiator::SessionObserver,
                    public initiator::Command {
protected:
    SessionTest() {
        const initiator::SessionOptions settings{.channel = {.portal = target.ports[0].portal()},
                                                 .command_timeout = 1s};
        session = must(initiator::Session::open(scheduler, events, *context, settings, *this));
        await([&] { return session->channel().is_open(); });
    }

    template <typename Message>
    Message next() {
        std::optional<srp::InitiatorIu> message;
        await([&] { return message || (message = peer.receive()); });
        return std::get<Message>(*message);
    }

    srp::Tag send_command() {
        session->submit(*this);
        return next<srp::Command>().tag;
    }

    void answer(TaskFunction expected, ResponseCode code) {
        const auto request = next<srp::TaskManagement>();
        EXPECT_EQ(request.function, expected);
        peer.send({.tag = request.tag, .credits = 1, .code = code});
        scheduler.run_for(1ms);
    }

    void on_logged_in() override {}
    void on_unit_attention(srp::Lun /*lun*/, scsi::SenseCode /*code*/) override {}
    void on_deferred_error(srp::Lun /*lun*/) override {}
    void on_room() override {}
    void on_session_closed(const srp::ChannelFailure& failure) override {
        closed_for = failure.error.message;
        session->abandon();
    }
    void on_finished(const Outcome& outcome) override { outcomes.push_back(outcome.kind); }

    ScriptedTarget peer{*target.ports[0].device};
    std::unique_ptr<verbs::Context> context = must(make_hca(0, 1).device->open_ca({}));
    std::unique_ptr<initiator::Session> session;
    std::vector<Outcome::Kind> outcomes;
    std::string closed_for;
};

TEST_F(SessionTest, FailedAbortLeadsToAReset) {
    send_command();
    answer(TaskFunction::abort_task, ResponseCode::failed);
    EXPECT_TRUE(outcomes.empty());
    answer(TaskFunction::lun_reset, ResponseCode::done);
    EXPECT_EQ(outcomes, std::vector{Outcome::Kind::aborted});
    EXPECT_EQ(closed_for, "");
}

TEST_F(SessionTest, FailedResetEndsTheLoginAndLeavesTheCommandInDoubt) {
    send_command();
    answer(TaskFunction::abort_task, ResponseCode::unsupported);
    answer(TaskFunction::lun_reset, ResponseCode::failed);
    EXPECT_EQ(outcomes, std::vector{Outcome::Kind::lost});
    EXPECT_THAT(closed_for, HasSubstr("reset failed"));
}

TEST_F(SessionTest, LateResponseDoesNotEndTheCommandThatReusedItsSlot) {
    const srp::Tag aborted = send_command();
    answer(TaskFunction::abort_task, ResponseCode::done);
    send_command();
    peer.send({.tag = aborted});
    peer.send({.tag = srp::Tag{UINT64_MAX - 1}});
    scheduler.run_for(1ms);
    EXPECT_EQ(outcomes, std::vector{Outcome::Kind::aborted});
    EXPECT_EQ(session->outstanding(), 1);
}

TEST_F(SessionTest, TruncatedResponseEndsTheLogin) {
    peer.send({.tag = send_command()}, srp::kResponseHeaderSize - 1);
    scheduler.run_for(1ms);
    EXPECT_EQ(outcomes, std::vector{Outcome::Kind::lost});
    EXPECT_THAT(closed_for, HasSubstr("malformed"));
}

}  // namespace
}  // namespace twinpath::test
