#pragma once

#include <string_view>
#include <vector>

#include "transport/verbs/device.hpp"

namespace twinpath::emu {

constexpr std::string_view kIcrcErrorsCounter = "icrc_errors";

// What every link counts, under the same names.
struct LinkCounters {
    std::vector<verbs::Counter> list() const {
        return {
            {"link_packets_sent", packets_sent},           {"link_bytes_sent", bytes_sent},
            {"link_packets_received", packets_received},   {"link_bytes_received", bytes_received},
            {"link_send_refusals", send_refusals},         {"link_send_errors", send_errors},
            {"link_receive_overruns", receive_overruns},   {"link_length_errors", length_errors},
            {std::string(kIcrcErrorsCounter), icrc_errors}};
    }

    uint64_t packets_sent = 0;
    uint64_t bytes_sent = 0;
    uint64_t packets_received = 0;
    uint64_t bytes_received = 0;
    uint64_t send_refusals = 0;     // try_send() had no room
    uint64_t send_errors = 0;       // packets that were accepted but could not leave
    uint64_t receive_overruns = 0;  // dropped because the receive buffer was full
    uint64_t length_errors = 0;     // received, but too short or too long
    uint64_t icrc_errors = 0;
};

}  // namespace twinpath::emu
