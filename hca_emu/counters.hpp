#pragma once

#include <vector>

#include "transport/verbs/device.hpp"

namespace twinpath::emu {

struct Counters {
    std::vector<verbs::Counter> list() const;

    uint64_t packets_sent = 0;
    uint64_t packets_received = 0;
    uint64_t retransmitted_packets = 0;
    uint64_t ack_timeouts = 0;
    uint64_t read_response_gaps = 0;
    uint64_t duplicate_requests = 0;
    uint64_t duplicate_responses = 0;
    uint64_t out_of_sequence_requests = 0;
    uint64_t sequence_naks_sent = 0;
    uint64_t sequence_naks_repeated = 0;
    uint64_t sequence_naks_received = 0;
    uint64_t rnr_naks_sent = 0;
    uint64_t rnr_naks_received = 0;
    uint64_t fatal_naks_sent = 0;
    uint64_t fatal_naks_received = 0;
    uint64_t read_slowdowns = 0;
    uint64_t ecn_marked_packets = 0;
    uint64_t cnps_sent = 0;
    uint64_t cnps_received = 0;
    uint64_t dma_faults = 0;
    uint64_t cq_overruns = 0;
    uint64_t dropped_bad_length = 0;
    uint64_t dropped_bad_version = 0;
    uint64_t dropped_bad_partition = 0;
    uint64_t dropped_bad_opcode = 0;
    uint64_t dropped_unknown_qp = 0;
    uint64_t dropped_qp_not_ready = 0;
    uint64_t dropped_wrong_source = 0;
    uint64_t dropped_inexact_icrc = 0;
    uint64_t dropped_stray_responses = 0;
    uint64_t dropped_stale_duplicates = 0;
    uint64_t dropped_bad_queue_key = 0;
    uint64_t dropped_datagrams = 0;
    uint64_t dropped_mads = 0;
    uint64_t dropped_cm_messages = 0;
    uint64_t dropped_events = 0;
    uint64_t cm_retransmissions = 0;
};

}  // namespace twinpath::emu
