#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <vector>

#include "transport/io/result.hpp"

namespace twinpath::preload {

// The ibv_wr_*() interface of one queue pair. It gathers requests from ibv_wr_start(), and at
// ibv_wr_complete() posts all of them or none.
class WorkBuilder {
public:
    // As ibv_qp_create_send_ops_flags.
    static uint64_t operations_of(ibv_qp_type type);

    // Fills in the queue pair's operations.
    explicit WorkBuilder(ibv_qp_ex& queue_pair);

private:
    // Reused from batch to batch, with what it has allocated.
    struct Draft {
        ibv_send_wr work{};
        std::vector<ibv_sge> segments;
        std::vector<std::byte> inline_data;
    };

    static WorkBuilder& of(ibv_qp_ex* qp);

    void offer_operations();
    void offer_setters();
    ibv_send_wr& add(ibv_wr_opcode opcode);
    ibv_send_wr& add_rdma(ibv_wr_opcode opcode, uint32_t key, uint64_t address);
    Draft& latest();
    void set_segments(std::span<const ibv_sge> segments);
    void set_inline_data(std::span<const ibv_data_buf> pieces);
    Result<void> post_all();

    ibv_qp_ex& queue_pair_;
    std::vector<Draft> drafts_;
    size_t count_ = 0;
    bool is_malformed_ = false;
};

}  // namespace twinpath::preload
