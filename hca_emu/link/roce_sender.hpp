#pragma once

#include <netinet/in.h>

#include <vector>

#include "hca_emu/link/capture_file.hpp"
#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/link/link.hpp"
#include "hca_emu/link/link_counters.hpp"
#include "hca_emu/link/roce_socket.hpp"

namespace twinpath::emu {

// Seals packets with their ICRC and sends them in order, many to a system call.
class RoceSender : Pinned {
public:
    // `capture` may be null.
    RoceSender(const RoceSocket& socket, LinkCounters& counters, CaptureFile* capture);

    // Returns false if there is no room until a flush() succeeds.
    bool try_queue(const OutboundPacket& packet);

    // Returns false if the socket's buffer filled up first.
    bool flush();

    // The interface that the socket's address is on, which may change. It must outlive this.
    void follow(const std::optional<HostInterface>& interface) { interface_ = &interface; }

    uint64_t batches_sent() const { return batches_sent_; }
    uint64_t bundles_sent() const { return bundles_sent_; }

private:
    // Packets for one destination that lie end to end and go down the stack as one datagram, to
    // be segmented (GSO). All have the same size, except that the last may be shorter.
    struct Batch {
        Bytes segment(size_t index) const;

        IpAddress destination;
        Bytes bytes;
        uint16_t segment_size = 0;
        uint16_t segments = 0;
        bool may_grow = false;
        bool was_refused_whole = false;  // if it now goes alone, segmentation was the trouble
        bool may_bundle = false;
        bool is_bundle = false;  // its segments are slices, and the packets are within them
        uint16_t packets = 0;
        size_t packet_bytes = 0;  // without their ICRCs
    };

    // What a msghdr points to.
    struct MessageParts {
        SocketAddress name;
        iovec data;
        alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(uint16_t)) +
                                                   CMSG_SPACE(sizeof(in6_pktinfo))> control;
    };

    bool extends_last_batch(const IpAddress& destination, size_t size) const;
    bool can_segment(const IpAddress& destination) const;
    Datagram datagram_for(const IpAddress& destination, uint16_t segment) const;

    void bundle_batches();
    // Of the first of these, if two or more fit. Returns how many it has put into `bundle`.
    size_t make_bundle(std::span<const Batch> batches, Batch& bundle);
    void prepare_message(size_t index);
    void name_interface(msghdr& message, unsigned index) const;
    void note_sent(const Batch& batch);
    void handle_failure_of_first(int error_number);
    void split_first();

    const RoceSocket& socket_;
    LinkCounters& counters_;
    CaptureFile* capture_;
    const std::optional<HostInterface>* interface_ = nullptr;

    std::vector<std::byte> buffer_;
    size_t buffer_used_ = 0;
    std::vector<std::byte> bundles_;
    size_t bundles_used_ = 0;
    uint32_t bundles_made_ = 0;
    std::vector<Batch> batches_;
    std::vector<mmsghdr> messages_;
    std::vector<MessageParts> message_parts_;
    std::vector<IpAddress> unsegmented_destinations_;
    uint64_t batches_sent_ = 0;
    uint64_t bundles_sent_ = 0;
};

}  // namespace twinpath::emu
