#include "tools/lab/verbs/session.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"

namespace twinpath::verbs_tools {
namespace {

using verbs::WorkFlag;

constexpr Duration kTick = 1s;
// A peer that has vanished is given up after 7 tries of about half a second.
constexpr uint8_t kAckTimeoutCode = 17;
constexpr uint8_t kRetryCount = 6;
constexpr WorkFlag kIsProbe = WorkFlag::consumer0;

}  // namespace

Session::Session(EventLoop& loop, StopRequested stop_requested)
    : loop_(loop), stop_requested_(std::move(stop_requested)), tick_(loop, [this] { on_tick(); }) {
    loop_.run_for(Duration::zero());  // its clock stands still while it does not run
    tick_.arm_after(kTick);
}

Result<void> Session::open(verbs::Device& device) {
    TWINPATH_ASSIGN(context_, device.um_open_ca({}));
    TWINPATH_ASSIGN(domain_, context_->create_protection_domain(nullptr));
    return {};
}

Result<std::unique_ptr<verbs::ConnectRequest>> Session::listen(const ServerOptions& options) {
    std::unique_ptr<verbs::ConnectRequest> first;
    const auto listener =
        context_->listen(options.port, [&](std::unique_ptr<verbs::ConnectRequest> request) {
            if (!first) {
                first = std::move(request);
            }
        });
    TWINPATH_TRY(listener);
    if (options.on_listening) {
        options.on_listening();
    }
    TWINPATH_TRY(await([&] { return first != nullptr; }));
    return first;
}

Result<void> Session::create_queues(uint32_t depth) {
    const uint32_t send_depth = depth + 1;  // with a probe
    TWINPATH_ASSIGN(
        completions_,
        context_->create_completion_queue(
            {.capacity = send_depth + depth,
             .on_wake = [this](verbs::ConsumerContext /*context*/) { collect_completions(); }}));
    completions_->arm(verbs::WakeOn::any);
    TWINPATH_ASSIGN(queue_pair_,
                    domain_->create_queue_pair({.send_completions = completions_.get(),
                                                .receive_completions = completions_.get(),
                                                .send_depth = send_depth,
                                                .receive_depth = depth}));
    depth_ = depth;
    return queue_pair_->move_to_init(
        {.remote_access = {verbs::Access::remote_read, verbs::Access::remote_write}});
}

Result<void> Session::accept(verbs::ConnectRequest& request, ConstBytes private_data) {
    TWINPATH_ASSIGN(
        connection_,
        request.accept(*queue_pair_, {.private_data = private_data, .retry_count = kRetryCount},
                       *this));
    return await([&] { return established_.has_value(); });
}

Result<ConstBytes> Session::connect(const ClientOptions& options, ConstBytes private_data) {
    TWINPATH_ASSIGN(
        connection_,
        context_->connect(*queue_pair_,
                          {.remote = options.server,
                           .connection = {.private_data = private_data, .retry_count = kRetryCount},
                           .ack_timeout_code = kAckTimeoutCode,
                           .peer_retry_count = kRetryCount,
                           .timeout = options.timeout},
                          *this));
    TWINPATH_TRY(await([&] { return established_.has_value(); }));
    answer_timeout_ = options.timeout;
    return ConstBytes(*established_);
}

Result<const Session::Buffer*> Session::allocate(size_t size, Flags<verbs::Access> access) {
    auto pages = PageBuffer::allocate(size);
    TWINPATH_TRY(pages);
    auto region = domain_->register_memory(pages->bytes().first(size), access);
    TWINPATH_TRY(region);
    return &buffers_.emplace_back(Buffer{*std::move(pages), *std::move(region)});
}

Result<void> Session::post(verbs::Opcode opcode, verbs::LocalSegment local,
                           verbs::RemoteAddress remote) {
    TWINPATH_TRY(await([&] { return outstanding_ < depth_; }));
    TWINPATH_TRY(queue_pair_->post_send(
        {.opcode = opcode, .segments = {&local, local.length == 0 ? 0U : 1U}, .remote = remote}));
    ++outstanding_;
    return {};
}

Result<void> Session::post_receive(verbs::LocalSegment local) {
    return queue_pair_->post_receive({.segments = {&local, 1}});
}

Result<void> Session::await_posted() {
    return await([&] { return outstanding_ == 0; });
}

Result<uint32_t> Session::await_receive() {
    TWINPATH_TRY(await([&] { return !received_lengths_.empty(); }));
    const uint32_t length = received_lengths_.front();
    received_lengths_.pop_front();
    return length;
}

void Session::on_established(ConstBytes private_data) {
    established_.emplace(private_data.begin(), private_data.end());
    last_heard_ = loop_.now();
}

void Session::on_connect_failed(const verbs::ConnectFailure& failure) {
    failure_ = failure.error;
}

Result<void> Session::await(const std::function<bool()>& condition) {
    if (condition()) {
        return {};
    }
    loop_.run_until([&] {
        stopped_ = stopped_ || (stop_requested_ && stop_requested_());
        return condition() || stopped_ || disconnected_ || failure_;
    });
    if (disconnected_) {
        collect_completions();  // the peer's last message may be among them
    }
    if (stopped_) {
        return Error{Errc::invalid_state, "stopped"};
    }
    if (condition()) {
        return {};
    }
    return failure_.value_or(Error{Errc::unreachable, "the peer has disconnected; see its output"});
}

void Session::collect_completions() {
    completions_->arm(verbs::WakeOn::any);
    verbs::Completion completion;
    while (completions_->poll({&completion, 1}) == 1) {
        if (completion.status != verbs::WorkStatus::success) {
            if (!failure_ && !disconnected_) {
                failure_ = {Errc::io_error,
                            fmt::format("the connection has failed ({}); check the link, and that "
                                        "both ends run the same test with the same size",
                                        describe(completion.status))};
            }
        } else if (completion.flags.has(kIsProbe)) {
            probing_ = false;
        } else {
            last_heard_ = loop_.now();
            if (completion.opcode == verbs::Opcode::receive ||
                completion.opcode == verbs::Opcode::receive_rdma_write_with_immediate) {
                received_lengths_.push_back(completion.length);
            } else {
                --outstanding_;
            }
        }
    }
}

// An end that only waits would never notice that its peer has vanished, so it sends an empty WRITE.
void Session::on_tick() {
    tick_.arm_after(kTick);
    const Duration silence = loop_.now() - last_heard_;
    if (!established_ || failure_ || disconnected_) {
        return;
    }
    if (answer_timeout_ && silence > *answer_timeout_) {
        failure_ = {Errc::timed_out,
                    fmt::format("no answer for {}; check that the server runs the same test",
                                format_duration(*answer_timeout_))};
    } else if (silence >= kTick && !probing_) {
        probing_ = static_cast<bool>(
            queue_pair_->post_send({.opcode = verbs::Opcode::rdma_write, .flags = kIsProbe}));
    }
}

}  // namespace twinpath::verbs_tools
