#include "hca_emu/counters.hpp"

namespace twinpath::emu {

std::vector<verbs::Counter> Counters::list() const {
    return {
        {"packets_sent", packets_sent},
        {"packets_received", packets_received},
        {"retransmitted_packets", retransmitted_packets},
        {"ack_timeouts", ack_timeouts},
        {"read_response_gaps", read_response_gaps},
        {"duplicate_requests", duplicate_requests},
        {"duplicate_responses", duplicate_responses},
        {"out_of_sequence_requests", out_of_sequence_requests},
        {"sequence_naks_sent", sequence_naks_sent},
        {"sequence_naks_repeated", sequence_naks_repeated},
        {"sequence_naks_received", sequence_naks_received},
        {"rnr_naks_sent", rnr_naks_sent},
        {"rnr_naks_received", rnr_naks_received},
        {"fatal_naks_sent", fatal_naks_sent},
        {"fatal_naks_received", fatal_naks_received},
        {"read_slowdowns", read_slowdowns},
        {"ecn_marked_packets", ecn_marked_packets},
        {"cnps_sent", cnps_sent},
        {"cnps_received", cnps_received},
        {"dma_faults", dma_faults},
        {"cq_overruns", cq_overruns},
        {"dropped_bad_length", dropped_bad_length},
        {"dropped_bad_version", dropped_bad_version},
        {"dropped_bad_partition", dropped_bad_partition},
        {"dropped_bad_opcode", dropped_bad_opcode},
        {"dropped_unknown_qp", dropped_unknown_qp},
        {"dropped_qp_not_ready", dropped_qp_not_ready},
        {"dropped_wrong_source", dropped_wrong_source},
        {"dropped_inexact_icrc", dropped_inexact_icrc},
        {"dropped_stray_responses", dropped_stray_responses},
        {"dropped_stale_duplicates", dropped_stale_duplicates},
        {"dropped_bad_queue_key", dropped_bad_queue_key},
        {"dropped_datagrams", dropped_datagrams},
        {"dropped_mads", dropped_mads},
        {"dropped_cm_messages", dropped_cm_messages},
        {"dropped_events", dropped_events},
        {"cm_retransmissions", cm_retransmissions},
    };
}

}  // namespace twinpath::emu
