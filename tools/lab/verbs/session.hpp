#pragma once

#include <deque>

#include "tools/lab/verbs/options.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/page_buffer.hpp"
#include "transport/verbs/device.hpp"

namespace twinpath::verbs_tools {

// One RC connection in a user context. Its calls run the loop until they have their answer.
class Session final : verbs::ConnectionObserver, Pinned {
public:
    struct Buffer {
        Bytes bytes() const { return pages.bytes().first(region.description().length); }

        PageBuffer pages;
        verbs::MemoryRegion region;
    };

    Session(EventLoop& loop, StopRequested stop_requested);

    // These come in this order, with listen() and accept() in place of connect() for a server.
    Result<void> open(verbs::Device& device);
    Result<std::unique_ptr<verbs::ConnectRequest>> listen(const ServerOptions& options);
    Result<void> create_queues(uint32_t depth);
    Result<void> accept(verbs::ConnectRequest& request, ConstBytes private_data);
    // Returns the server's private data.
    Result<ConstBytes> connect(const ClientOptions& options, ConstBytes private_data);

    // The buffer lasts as long as the session.
    Result<const Buffer*> allocate(size_t size, Flags<verbs::Access> access);

    // Waits for room if `depth` requests are outstanding.
    Result<void> post(verbs::Opcode opcode, verbs::LocalSegment local,
                      verbs::RemoteAddress remote = {});
    Result<void> post_receive(verbs::LocalSegment local);
    Result<void> await_posted();
    // Returns the length of the next message.
    Result<uint32_t> await_receive();

    // Why a call has failed, where that may be no fault.
    bool was_stopped() const { return stopped_; }
    bool peer_has_left() const { return disconnected_; }

private:
    void on_established(ConstBytes private_data) override;
    void on_connect_failed(const verbs::ConnectFailure& failure) override;
    void on_disconnected() override { disconnected_ = true; }

    Result<void> await(const std::function<bool()>& condition);
    void collect_completions();
    void on_tick();

    EventLoop& loop_;
    StopRequested stop_requested_;
    std::unique_ptr<verbs::Context> context_;
    std::unique_ptr<verbs::ProtectionDomain> domain_;
    std::deque<Buffer> buffers_;
    std::unique_ptr<verbs::CompletionQueue> completions_;
    std::unique_ptr<verbs::QueuePair> queue_pair_;
    std::unique_ptr<verbs::Connection> connection_;

    uint32_t depth_ = 0;
    uint32_t outstanding_ = 0;
    std::deque<uint32_t> received_lengths_;
    std::optional<std::vector<std::byte>> established_;  // the peer's private data
    std::optional<Error> failure_;
    bool stopped_ = false;
    bool disconnected_ = false;
    bool probing_ = false;
    std::optional<Duration> answer_timeout_;
    Instant last_heard_;
    Timer tick_;
};

}  // namespace twinpath::verbs_tools
