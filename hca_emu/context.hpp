#pragma once

#include "hca_emu/cm/connection_manager.hpp"

namespace twinpath::emu {

// What contexts need of their HCA.
struct HcaParts : Pinned {
    HcaParts(Scheduler& scheduler, std::unique_ptr<Link> link, const HcaOptions& options)
        : engine(scheduler, std::move(link), options),
          management(engine),
          connections(engine, management, options.siblings) {}

    Engine engine;
    ManagementService management;
    cm::ConnectionManager connections;
    IntrusiveList<ResourceOwner> contexts;
};

enum class Privilege { user, privileged };

// `parts` belongs to `device`.
std::unique_ptr<verbs::Context> open_context(std::shared_ptr<verbs::Device> device, HcaParts& parts,
                                             Privilege privilege,
                                             const verbs::OpenOptions& options);

}  // namespace twinpath::emu
