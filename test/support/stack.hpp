#pragma once

#include <deque>

#include "hca_emu/link/faulty_link.hpp"
#include "hca_emu/link/sim_link.hpp"
#include "mpio/multipath.hpp"
#include "test/tools/target/test_store.hpp"
#include "tools/target/target.hpp"
#include "transport/io/sim_scheduler.hpp"

// Hosts and targets on a simulated network, in virtual time.
namespace twinpath::test {

struct SimHca {
    // In the words of parse_link_fault().
    void fault(const std::string& words) const;
    Endpoint portal() const { return {link->address(), srp::kDefaultServicePort}; }

    std::shared_ptr<verbs::Device> device;
    emu::FaultyLink* link = nullptr;
};

struct SimTarget {
    // In the words of parse_target_fault().
    void fault(const std::string& words) const;
    TestStore& add_lun(uint32_t number, uint64_t size, const target::LunOptions& lun_options = {});
    target::TargetStatus status() const { return service->status(); }

    target::TargetOptions options;
    std::map<size_t, target::PortLimits> port_limits;
    std::vector<SimHca> ports;
    std::map<uint32_t, std::shared_ptr<TestStore>> stores;  // by LUN
    uint64_t next_wwid_seed = 0;
    std::unique_ptr<target::Target> service;
};

class MemoryLedger final : public mpio::Ledger {
public:
    std::vector<mpio::OpenNexus> leftovers() override;
    Result<void> record(const mpio::OpenNexus& entry) override;
    void erase(const mpio::OpenNexus& entry) override;

    std::map<srp::Nexus, mpio::OpenNexus> entries;
    bool ignores_erase = false;
};

struct SimHost : Pinned {
    explicit SimHost(Scheduler& scheduler) : discovery(scheduler, tree) {}

    mpio::Disk& disk(size_t index = 0) const { return *multipath->disks().at(index); }
    // The first path of that HCA.
    mpio::MonitoredPath& path(size_t hca) const;
    size_t active_paths() const;
    size_t live_mappings() const;
    void fault_all(const std::string& words) const;
    void clear_faults() const;

    std::vector<SimHca> hcas;
    verbs::DeviceTree tree;
    initiator::Discovery discovery;
    std::unique_ptr<mpio::Multipath> multipath;
};

struct Io final : mpio::Request {
    void on_complete(mpio::IoStatus outcome) override;

    Buffer data;
    std::optional<mpio::IoStatus> status;
};

constexpr uint64_t kDiskSize = 16 * kMiB;

// Change `options` and `target`, then call start().
class Stack : Pinned {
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
    SimHca make_hca(uint8_t subnet, uint8_t number);
    // Nothing more leaves the host, and its ledger stays as it is.
    void kill_host();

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

    SimScheduler scheduler;
    emu::SimNetwork network;
    Random random;
    emu::SimLinkOptions link_options{.latency = 100us};
    mpio::Options options;
    MemoryLedger ledger;
    std::deque<Io> ios;
    SimTarget target;
    std::unique_ptr<SimHost> host;
};

}  // namespace twinpath::test
