#pragma once

#include "tools/export/block/block_server.hpp"
#include "tools/export/block/options.hpp"

namespace twinpath::exports {

// What a stop has learnt about the data of a KernelDisk's users.
struct LossAccount {
    // Whether all that they wrote has been flushed. What an unmount then writes, a journal replay
    // can make up for.
    bool is_data_safe(const BlockServer& server, const KernelDiskOptions& options) const;
    // What failed before the write-out is past saving, and is reported once the disk has gone.
    bool has_write_out_failed(const BlockServer& server) const;
    std::optional<Error> find_loss(const BlockServer& server,
                                   const KernelDiskOptions& options) const;
    static Error loss(Errc code, const std::string& cause);

    BlockServer::Tally before_write_out;
    std::optional<BlockServer::Tally> after_write_out;  // while a gentle stop is past that
    std::string kernel_complaint;                       // about writing out
    std::string gave_up_because;
};

}  // namespace twinpath::exports
