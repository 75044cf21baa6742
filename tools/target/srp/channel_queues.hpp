#pragma once

#include "tools/target/srp/data_transfer.hpp"
#include "tools/target/srp/port.hpp"
#include "transport/io/page_buffer.hpp"

namespace twinpath::target {

// The most that the target sends in one message.
constexpr size_t kMaxTargetIu = 128;

// The verbs objects of one channel, and the memory for its messages.
class ChannelQueues : Pinned {
public:
    struct Sizes {
        uint32_t receives = 0;
        uint32_t receive_size = 0;
        uint32_t messages = 0;  // that can be on their way to the initiator
    };
    // Marks the completions of receives, whose opcode tells nothing if they have failed.
    static constexpr verbs::WorkFlag kReceiveFlag = verbs::WorkFlag::consumer0;

    // Posts every receive. A completion's ID is the receive's index.
    Result<void> open(const Port& port, const Sizes& sizes, std::function<void()> on_completion);
    Result<void> accept(verbs::ConnectRequest& request, ConstBytes private_data,
                        const std::shared_ptr<const void>& anchor,
                        verbs::ConnectionObserver& observer);
    // Disconnects. The HCA touches no memory afterwards, and what was received stays readable.
    void close();

    verbs::CompletionQueue& completions() { return *completions_; }
    SendQueue& sends() { return sends_; }
    verbs::QueuePairStatus query() const { return queue_pair_->query(); }

    template <typename Message>
    WorkNumber send(const Message& message, uint32_t space_index) {
        const RegisteredBytes space = message_space(space_index);
        const size_t size = srp::encode(message, space.bytes);
        return sends_.add(verbs::Opcode::send, space.part(0, size).segment);
    }

    void repost_receive(uint32_t index);
    Bytes received(uint32_t index) const { return receive_space(index).bytes; }
    RegisteredBytes table_space(srp::DataDirection direction) const;

private:
    Result<void> post_receive(uint32_t index);
    RegisteredBytes message_space(uint32_t index) const;
    RegisteredBytes receive_space(uint32_t index) const;

    const Port* port_ = nullptr;
    Sizes sizes_;
    PageBuffer memory_;
    verbs::MemoryRegion region_;
    RegisteredBytes tables_;
    RegisteredBytes messages_;
    RegisteredBytes receives_;
    std::unique_ptr<verbs::CompletionQueue> completions_;
    std::unique_ptr<verbs::QueuePair> queue_pair_;
    std::unique_ptr<verbs::Connection> connection_;
    SendQueue sends_;
};

}  // namespace twinpath::target
