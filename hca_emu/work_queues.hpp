#pragma once

#include "hca_emu/completion_queue.hpp"
#include "hca_emu/rc/bundling.hpp"
#include "hca_emu/receive_queue.hpp"

namespace twinpath::emu {

struct SendWork {
    uint64_t end_packet() const { return first_packet + packets; }

    uint64_t id = 0;
    verbs::Opcode opcode{};
    Flags<verbs::WorkFlag> flags;
    uint32_t length = 0;
    verbs::RemoteAddress remote;
    uint32_t immediate = 0;
    verbs::RKey invalidate{};
    uint64_t compare = 0;
    uint64_t swap_or_add = 0;
    verbs::DatagramDestination destination;
    verbs::WindowBinding binding;
    Instant posted_at;
    std::vector<verbs::LocalSegment> segments;
    std::vector<std::byte> inline_data;

    // Kept by the RC requester.
    uint64_t first_packet = 0;
    uint32_t packets = 0;
    bool has_faulted = false;
};

// What the transport may do to its queue pair.
class QueuePairControl {
public:
    virtual void raise(verbs::EventKind kind) = 0;
    // Stops the transport and flushes the queues, but destroys nothing.
    virtual void move_to_error() = 0;

protected:
    ~QueuePairControl() = default;
};

// The work posted to one queue pair, the memory that it names, and its completions.
class WorkQueues : Pinned {
public:
    // The options have been checked.
    WorkQueues(Engine& engine, QueuePairControl& control, verbs::QpNumber number, DomainId domain,
               const verbs::QueuePairOptions& options);

    Engine& engine() const { return engine_; }
    QueuePairControl& control() const { return control_; }
    verbs::QpNumber number() const { return number_; }
    MemoryView& memory() { return memory_; }
    Bundling& bundling() { return bundling_; }
    const Bundling& bundling() const { return bundling_; }

    // There must also be room for `earlier` others.
    Result<void> check_send(const verbs::SendRequest& request, size_t earlier) const;
    // The request has been checked.
    SendWork& post_send(const verbs::SendRequest& request);
    Ring<SendWork>& sends() { return sends_; }
    // Empty on a protection error or a DMA fault.
    std::optional<Pieces> payload_of(SendWork& work, size_t offset, size_t length);
    // For an opcode that needs no packet.
    verbs::WorkStatus carry_out(const SendWork& work);
    void complete_oldest_send(verbs::WorkStatus status);

    Result<void> post_receive(const verbs::ReceiveRequest& request);
    // Takes the next posted receive for the message that is arriving. False if there is none.
    bool begin_receive();
    // Stores all of `bytes` or none.
    verbs::WorkStatus fill_receive(size_t offset, ConstBytes bytes);
    // Adds what it knows of the request to `completion`.
    void complete_receive(verbs::Completion completion, bool solicited = false);

    void flush();
    // Completions that have not been polled go too.
    void discard();

private:
    void on_dma_fault();

    Engine& engine_;
    QueuePairControl& control_;
    verbs::QpNumber number_;
    verbs::QueuePairOptions options_;
    CompletionQueue& send_completions_;
    CompletionQueue& receive_completions_;
    Ring<SendWork> sends_;
    Bytes inline_piece_;
    ReceiveQueue own_receives_;
    ReceiveQueue& receives_;  // own or shared
    ReceiveWork receive_;
    bool is_receiving_ = false;
    MemoryView memory_;
    MemoryView receive_memory_;  // an SRQ has a domain of its own
    Bundling bundling_{engine_.scheduler};
};

}  // namespace twinpath::emu
