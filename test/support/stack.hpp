#pragma once

#include <deque>

#include "test/tools/target/test_store.hpp"
#include "tools/lab/sim/world.hpp"

// The simulator's world, set up for tests that each tell one story.
namespace twinpath::test {

using SimHca = sim::SimHca;
using SimHost = sim::SimHost;

struct SimTarget : sim::SimTarget {
    TestStore& add_lun(uint32_t number, uint64_t size, const target::LunOptions& lun_options = {});

    std::map<uint32_t, std::shared_ptr<TestStore>> stores;  // by LUN
    uint64_t next_wwid_seed = 0;
};

struct Io final : mpio::Request {
    void on_complete(mpio::IoStatus outcome) override;

    Buffer data;
    std::optional<mpio::IoStatus> status;
};

constexpr uint64_t kDiskSize = 16 * kMiB;

// Change `options` and `target`, then call start().
class Stack : public sim::World {
public:
    explicit Stack(uint64_t seed = 1);

    // Serves one disk, and attaches it through all paths.
    void start();
    // Starts or restarts a target, with the stores that it has.
    void serve(SimTarget& which);
    SimTarget make_target(uint8_t number);
    // HCA N is given port N of `target`. Does not wait for a path.
    std::unique_ptr<SimHost> make_host(uint8_t number);
    void plug_in(SimHost& into, size_t hca);

    // Nothing more leaves the host, and its ledger stays as it is.
    void kill_host() { sim::crash(host, ledger); }

    // Throws if the time runs out.
    void await(const std::function<bool()>& condition, Duration limit = 10s);
    void await_paths(size_t count);
    Duration time_until(const std::function<bool()>& condition, Duration limit = 10s);

    mpio::Disk& disk() const { return host->disk(); }
    TestStore& store() const { return *target.stores.at(0); }

    // These go to disk() unless another is given.
    Io& submit(mpio::Operation operation, uint64_t offset, uint64_t length,
               mpio::BlockDevice* to = nullptr);
    Io& submit_write(uint64_t offset, const Buffer& data, mpio::BlockDevice* to = nullptr);
    mpio::IoStatus finish(const Io& io, Duration limit = 10s);
    mpio::IoStatus write(uint64_t offset, const Buffer& data, mpio::BlockDevice* to = nullptr);
    mpio::IoStatus flush();
    // Empty if the read fails.
    Buffer read(uint64_t offset, size_t length, mpio::BlockDevice* from = nullptr);

    mpio::Options options;
    sim::MemoryLedger ledger;
    mpio::DiskMemories* memories = nullptr;
    std::deque<Io> ios;
    SimTarget target;
    std::unique_ptr<SimHost> host;
};

}  // namespace twinpath::test
