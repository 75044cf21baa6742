// The words for the enumerations of the verbs interface.

#include <fmt/core.h>

#include "transport/verbs/connection.hpp"

namespace twinpath::verbs {
namespace {

std::string_view advice_for(RejectReason reason) {
    switch (reason) {
        case RejectReason::no_queue_pair:
        case RejectReason::no_resources:
            return "the peer is out of resources; close some of its connections, or try later";
        case RejectReason::timeout:
            return "the peer gave up waiting for an answer; check the network for loss";
        case RejectReason::unsupported:
        case RejectReason::invalid_transport:
            return "the peer does not offer reliable connections there; check the address and port";
        case RejectReason::invalid_communication_id:
        case RejectReason::stale_connection:
            return "the peer still remembered an earlier connection; try again";
        case RejectReason::no_listener:
            return "nothing listens on that port; check the port (for Linux's SRP target it is "
                   "rdma_cm_port in configfs)";
        case RejectReason::invalid_gid:
            return "the peer cannot use these addresses; check that the address is on its RDMA "
                   "device, and that it has a route back";
        case RejectReason::port_and_cm_redirect:
        case RejectReason::port_redirect:
            return "the peer redirects to another port; give that port's address instead";
        case RejectReason::invalid_mtu:
            return "the peer refuses the MTU; set a smaller one with --mtu";
        case RejectReason::insufficient_responder_resources:
            return "the peer cannot serve that many RDMA READs at once; ask for fewer";
        case RejectReason::consumer:
            return "the peer refused without saying why; see its log (Linux does this for a "
                   "loopback address, and when its route back uses another interface)";
    }
    return "the peer gave a reason that does not apply to RoCE; see its log";
}

}  // namespace

std::string to_string(Guid guid) {
    return fmt::format("{:016x}", to_underlying(guid));
}

std::string explain(RejectReason reason) {
    return fmt::format("connection rejected (CM reason {}): {}", to_underlying(reason),
                       advice_for(reason));
}

std::string_view describe(WorkStatus status) {
    switch (status) {
        case WorkStatus::success:
            return "success";
        case WorkStatus::flushed:
            return "flushed";
        case WorkStatus::local_length_error:
            return "local length error";
        case WorkStatus::local_protection_error:
            return "local protection error";
        case WorkStatus::local_operation_error:
            return "local operation error";
        case WorkStatus::bad_response:
            return "bad response";
        case WorkStatus::remote_invalid_request:
            return "the peer found the request invalid";
        case WorkStatus::remote_access_error:
            return "the peer refused the key or range";
        case WorkStatus::remote_operation_error:
            return "the peer could not carry out the request";
        case WorkStatus::retries_exceeded:
            return "no acknowledgement after all retries";
        case WorkStatus::rnr_retries_exceeded:
            return "the peer had no receive buffer after all retries";
        case WorkStatus::window_bind_error:
            return "the memory window cannot be bound so";
    }
    return "unknown";
}

std::string_view describe(QpState state) {
    switch (state) {
        case QpState::reset:
            return "reset";
        case QpState::init:
            return "init";
        case QpState::ready_to_receive:
            return "ready to receive";
        case QpState::ready_to_send:
            return "ready to send";
        case QpState::error:
            return "error";
    }
    return "unknown";
}

std::string_view describe(IcrcCheck check) {
    switch (check) {
        case IcrcCheck::exact:
            return "exact";
        case IcrcCheck::solved:
            return "solved";
        case IcrcCheck::by_device:
            return "device";
        case IcrcCheck::none:
            return "none";
    }
    return "unknown";
}

}  // namespace twinpath::verbs
