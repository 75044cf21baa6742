#pragma once

#include <vector>

#include "tools/target/backing_store.hpp"
#include "transport/io/random.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::sim {

// A small store in memory, whose requests take effect after a random time and so in any order.
// A change is only in its cache until it is flushed, unless it asks to be durable.
class SimStore final : public target::BackingStore {
public:
    using Observer = std::function<void(const target::StoreRequest&)>;

    // With no latency, requests complete inside submit() and the target may read in place.
    SimStore(Scheduler& scheduler, uint64_t seed, size_t size, Duration max_latency);

    // It is told of each request as that takes effect.
    void observe(Observer observer) { observer_ = std::move(observer); }
    ConstBytes bytes() const { return bytes_; }
    // What would outlast a loss of power.
    ConstBytes medium() const { return medium_; }
    // Loses all of the cache, or some of its blocks. Returns the blocks that this has changed.
    std::vector<uint64_t> lose_cache(size_t block_size);
    // Another medium with the same WWID, and as much of the contents as fits.
    std::shared_ptr<SimStore> clone(Scheduler& scheduler, size_t size) const;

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
    void write_back(uint64_t offset, uint64_t length);
    void write_back_all();
    void plan_next();

    Random random_;
    target::Wwid wwid_;
    Duration max_latency_;
    std::vector<std::byte> bytes_;
    std::vector<std::byte> medium_;
    std::vector<std::pair<uint64_t, uint64_t>> cached_;  // offsets and lengths
    std::vector<target::StoreRequest*> pending_;
    Observer observer_;
    Timer next_;
};

}  // namespace twinpath::sim
