#include "tools/export/block/loss_account.hpp"

#include <fmt/core.h>

namespace twinpath::exports {

bool LossAccount::is_data_safe(const BlockServer& server, const KernelDiskOptions& options) const {
    return after_write_out &&
           (options.mount_dir || server.tally().writes == after_write_out->writes);
}

bool LossAccount::has_write_out_failed(const BlockServer& server) const {
    return server.tally().failed_writes > before_write_out.failed_writes ||
           server.tally().failed_flushes > before_write_out.failed_flushes;
}

Error LossAccount::loss(Errc code, const std::string& cause) {
    return {code, "detached, but " + cause + "; data may be lost, so check it"};
}

std::optional<Error> LossAccount::find_loss(const BlockServer& server,
                                            const KernelDiskOptions& options) const {
    const bool is_safe = is_data_safe(server, options);
    if (server.has_lost_cache()) {
        return loss(Errc::io_error, "the target lost its cache while writes were unflushed");
    }
    if (!gave_up_because.empty() && !is_safe && !options.geometry.read_only) {
        return loss(Errc::timed_out, "stopped waiting: " + gave_up_because);
    }
    if (const uint64_t failed = (is_safe ? *after_write_out : server.tally()).failed_writes;
        failed > 0) {
        return loss(Errc::io_error,
                    fmt::format("{} of the writes to {} had failed", failed, options.disk_name));
    }
    if (!kernel_complaint.empty()) {
        return loss(Errc::io_error, "the kernel " + kernel_complaint);
    }
    return std::nullopt;
}

}  // namespace twinpath::exports
