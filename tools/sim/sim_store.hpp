#pragma once

#include <vector>

#include "tools/target/backing_store.hpp"
#include "transport/io/random.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::sim {

// A small store in memory, whose requests take effect after a random time and so in any order.
class SimStore final : public target::BackingStore {
public:
    using Observer = std::function<void(const target::StoreRequest&)>;

    // With no latency, requests complete inside submit() and the target may read in place.
    SimStore(Scheduler& scheduler, uint64_t seed, size_t size, Duration max_latency);

    // It is told of each request as that takes effect.
    void observe(Observer observer) { observer_ = std::move(observer); }
    ConstBytes bytes() const { return bytes_; }

    std::string name() const override { return "simulated"; }
    target::Wwid wwid() const override { return wwid_; }
    uint64_t size() const override { return bytes_.size(); }
    bool is_read_only() const override { return false; }
    void submit(target::StoreRequest& request) override;
    void abandon_requests() override { pending_.clear(); }
    Result<void> grow(uint64_t size) override;
    Bytes contents() override { return max_latency_ == 0s ? Bytes(bytes_) : Bytes{}; }

private:
    void apply(target::StoreRequest& request);
    void apply_some();
    void plan_next();

    Random random_;
    target::Wwid wwid_;
    Duration max_latency_;
    std::vector<std::byte> bytes_;
    std::vector<target::StoreRequest*> pending_;
    Observer observer_;
    Timer next_;
};

}  // namespace twinpath::sim
