#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "hca_emu/link/link.hpp"
#include "transport/io/scheduler_interface.hpp"

namespace twinpath::emu {

namespace cm {
class ConnectionManager;
}

// The HCAs of one host, on one scheduler. Each answers for the anchored connections of all.
struct Siblings {
    std::vector<cm::ConnectionManager*> managers;
};

// A work request that has ended, with or without a completion.
struct FinishedWork {
    verbs::Opcode opcode{};
    verbs::WorkStatus status{};
    uint32_t length = 0;
    Duration latency{};  // zero for a receive
};

struct HcaOptions {
    // QP numbers, PSNs, communication IDs, keys and DMA addresses follow from this and the link's
    // address. Outside a simulation it must differ from run to run, or a peer may take a new
    // connection for an old one.
    uint64_t seed = 0;
    // The first PSN that every connection expects, for tests of the wrap. Random if empty.
    std::optional<verbs::Psn> first_psn;
    // Whether to agree on bundles with a peer that takes them too. Only the roce link makes any.
    bool takes_bundles = false;
    std::shared_ptr<Siblings> siblings;  // may be null
    // For statistics. It is called in the middle of a step, so it must make no verbs call.
    std::function<void(const FinishedWork&)> on_work_done;
};

// An HCA in software, with `link` as its one port. Its GUID depends only on the link's address.
std::shared_ptr<verbs::Device> create_hca(Scheduler& scheduler, std::unique_ptr<Link> link,
                                          const HcaOptions& options);

// Of a device that create_hca() made.
cm::ConnectionManager& connection_manager_of(verbs::Device& device);

}  // namespace twinpath::emu
