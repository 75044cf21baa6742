#pragma once

#include "hca_emu/hca.hpp"
#include "hca_emu/identity.hpp"
#include "hca_emu/port.hpp"

namespace twinpath::emu {

class QueuePair;

constexpr unsigned kQpNumberBits = 24;
using QueuePairTable = SlotTable<QueuePair*, 12>;

// The parts of an HCA that all of its objects share.
struct Engine : Pinned {
    Engine(Scheduler& loop, std::unique_ptr<Link> link, const HcaOptions& options)
        : scheduler(loop),
          guid(guid_for(link->address())),
          random(Random(options.seed).next() ^ to_underlying(guid)),
          port(loop, std::move(link), counters),
          iommu(guid, random.next()),
          regions(iommu, random.next()),
          queue_pairs(random.next()),
          first_psn(options.first_psn),
          takes_bundles(options.takes_bundles),
          on_work_done(options.on_work_done) {}

    // The table must have room.
    verbs::QpNumber add_queue_pair(QueuePair& queue_pair);
    void remove_queue_pair(verbs::QpNumber number);

    Scheduler& scheduler;
    const verbs::Guid guid;
    Random random;
    Counters counters;
    Port port;
    Iommu iommu;
    RegionTable regions;
    QueuePairTable queue_pairs;
    const std::optional<verbs::Psn> first_psn;
    const bool takes_bundles;
    const std::function<void(const FinishedWork&)> on_work_done;

    uint64_t domains_ever_created = 0;
    size_t protection_domains = 0;
    size_t completion_queues = 0;
};

}  // namespace twinpath::emu
