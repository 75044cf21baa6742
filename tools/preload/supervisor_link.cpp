#include "tools/preload/supervisor_link.hpp"

#include "transport/io/log.hpp"

namespace twinpath::preload {
namespace {

using Transfer = tools::Parcel::Transfer;

constexpr Duration kActivityInterval = 5ms;

bool carries_data_out(verbs::Opcode opcode) {
    using enum verbs::Opcode;
    return opcode == send || opcode == send_with_immediate || opcode == send_with_invalidate ||
           opcode == rdma_write || opcode == rdma_write_with_immediate;
}

// The supervisor keeps the record.
class Unrecorded final : public events::Sink {};

}  // namespace

Result<std::unique_ptr<SupervisorLink>> SupervisorLink::connect(EventLoop& loop,
                                                                const IpAddress& address) {
    FileDescriptor socket = host::lending::connect_for(address);
    tools::Parcel parcel;
    host::lending::Welcome welcome{.seed = host::fresh_seed()};
    if (socket && parcel.receive(socket.get()) == Transfer::done) {
        welcome = host::lending::Welcome::decode(parcel);
    } else {
        socket.close();
        log::warning(
            "no 'twinpath exec' of this user answers for {}, so that HCA has no faults, "
            "status or capture",
            address.to_string());
    }
    if (welcome.refusal) {
        return Error{Errc::in_use, *welcome.refusal};
    }
    return std::unique_ptr<SupervisorLink>(
        new SupervisorLink(loop, std::move(socket), std::move(welcome)));
}

SupervisorLink::SupervisorLink(EventLoop& loop, FileDescriptor socket,
                               host::lending::Welcome welcome)
    : loop_(loop),
      socket_(std::move(socket)),
      welcome_(std::move(welcome)),
      served_(loop, {}),
      next_activity_(loop, [this] { send_activity(); }) {}

void SupervisorLink::serve(const host::HcaSet::Hca& hca) {
    served_.borrow(hca);
    for (const std::vector<std::string>& fault : welcome_.faults) {
        inject(fault);
    }
    if (socket_) {
        orders_.emplace(loop_, socket_.get(), [this] { take_order(); });
    }
    if (welcome_.wants_activity) {
        send_activity();
    }
}

void SupervisorLink::take_order() {
    tools::Parcel parcel;
    const Transfer transfer = parcel.receive(socket_.get(), MSG_DONTWAIT);
    if (transfer == Transfer::closed) {
        next_activity_.cancel();
        orders_.reset();
    } else if (transfer == Transfer::done) {
        const auto order = host::lending::Order::decode(parcel);
        if (!order.fault.empty()) {
            inject(order.fault);
        }
        send_status(order.number);
    }
}

void SupervisorLink::inject(std::vector<std::string> fault) {
    fault.insert(fault.begin(), "all");
    Unrecorded events;
    if (const Result<void> injected = served_.apply_fault(fault, events); !injected) {
        log::error("{}", injected.error().message);
    }
}

void SupervisorLink::note(const emu::FinishedWork& work) {
    if (work.status == verbs::WorkStatus::flushed) {
        return;
    }
    ++activity_.requests;
    activity_.total_latency += work.latency;
    activity_.longest_latency = std::max(activity_.longest_latency, work.latency);
    if (work.status == verbs::WorkStatus::success) {
        activity_.writes += carries_data_out(work.opcode) ? 1 : 0;
        activity_.bytes += work.length;
        has_lost_peer_ = false;
    } else {
        ++activity_.errors;
        has_lost_peer_ |= work.status == verbs::WorkStatus::retries_exceeded;
    }
}

void SupervisorLink::send_status(uint64_t answered_order) {
    send({.answered_order = answered_order, .status_json = host::status_json(served_)});
}

void SupervisorLink::send_activity() {
    if (activity_.requests > 0 || has_failed() != has_told_of_failure_) {
        send({});
    }
    next_activity_.arm_after(kActivityInterval);
}

// What finds no room now is told next time.
void SupervisorLink::send(host::lending::Notice notice) {
    notice.activity = activity_;
    notice.has_failed = has_failed();
    if (socket_ && notice.encode().send(socket_.get(), MSG_DONTWAIT) == Transfer::done) {
        activity_ = {};
        has_told_of_failure_ = notice.has_failed;
    }
}

bool SupervisorLink::has_failed() const {
    return has_lost_peer_ || !served_.all().front().link->has_carrier();
}

}  // namespace twinpath::preload
