#pragma once

#include "transport/io/scheduler.hpp"
#include "transport/verbs/device_management.hpp"
#include "transport/verbs/device_tree.hpp"

namespace twinpath::initiator {

// Asks the I/O unit at one address which SRP controllers it has, by device-management datagrams.
class ControllerQuery : Pinned {
public:
    using Found = std::vector<verbs::ControllerReport>;
    // May destroy the query.
    using Handler = std::function<void(const Result<Found>&)>;

    // `transaction_id` and the few thousand after it must be unique on this HCA.
    static Result<std::unique_ptr<ControllerQuery>> start(Scheduler& scheduler,
                                                          verbs::Context& context,
                                                          const IpAddress& address,
                                                          uint64_t transaction_id, Handler on_done);

private:
    ControllerQuery(Scheduler& scheduler, const IpAddress& address, uint64_t transaction_id,
                    Handler on_done);

    void ask(verbs::dm::Attribute attribute, uint32_t modifier);
    void send_or_give_up();
    void on_mad(const IpAddress& sender, const verbs::Mad& mad);
    void take_unit_info(ConstBytes data);
    void take_profile(ConstBytes data);
    void take_services(ConstBytes data);
    void ask_for_next_controller();
    void finish(const Result<Found>& result);

    IpAddress address_;
    Handler on_done_;
    std::unique_ptr<verbs::ManagementAgent> agent_;
    Timer retry_;
    verbs::Mad request_;
    unsigned attempts_ = 0;
    std::vector<uint32_t> slots_left_;  // the last is being asked about
    size_t services_asked_for_ = 0;
    Found found_;
};

}  // namespace twinpath::initiator
