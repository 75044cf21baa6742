#pragma once

#include "hca_emu/resource.hpp"
#include "hca_emu/ring.hpp"

namespace twinpath::emu {

uint64_t total_length(std::span<const verbs::LocalSegment> segments);

struct ReceiveWork {
    uint64_t id = 0;
    Flags<verbs::WorkFlag> flags;
    uint64_t capacity = 0;
    std::vector<verbs::LocalSegment> segments;
};

// Posted receives, of one queue pair or shared.
class ReceiveQueue {
public:
    ReceiveQueue(DomainId domain, uint32_t depth, uint32_t max_segments,
                 std::function<void()> on_limit = {});

    // The one whose keys the requests use.
    DomainId domain() const { return domain_; }

    Result<void> post(const verbs::ReceiveRequest& request);
    // False if there is none.
    bool take(ReceiveWork& work);
    void clear() { posted_.clear(); }

    Result<void> arm_limit(uint32_t limit);

private:
    DomainId domain_;
    uint32_t max_segments_;
    Ring<ReceiveWork> posted_;
    uint32_t limit_ = 0;
    std::function<void()> on_limit_;
};

class SharedReceiveQueue final
    : public HandleResource<verbs::SharedReceiveQueue, verbs::HandleKind::shared_receive_queue> {
public:
    SharedReceiveQueue(ResourceOwner& owner, const Resource& domain, DomainId domain_id,
                       const verbs::SharedReceiveQueueOptions& options);
    ~SharedReceiveQueue() override { release(); }

    Result<void> post_receive(const verbs::ReceiveRequest& request) override;
    Result<void> arm_limit(uint32_t limit) override;

    ReceiveQueue& queue() { return queue_; }

private:
    void on_release() override { queue_.clear(); }
    bool depends_on(const Resource& other) const override { return &other == domain_; }

    const Resource* domain_;
    ReceiveQueue queue_;
};

}  // namespace twinpath::emu
