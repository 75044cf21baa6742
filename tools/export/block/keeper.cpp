#include "tools/export/block/keeper.hpp"

#include "tools/export/block/footprint.hpp"
#include "tools/export/block/helper_process.hpp"

namespace twinpath::exports {

void keep(Attachment& attachment) {
    using Kind = HelperProcess::Request::Kind;
    HelperProcess::outlive_parent();  // to remove the link
    HelperProcess::reply(Result<std::string>(attachment.device().path()));
    while (const auto request = HelperProcess::wait_for_request()) {
        switch (request->kind) {
            case Kind::write_out:
                HelperProcess::reply(attachment.write_out(HelperProcess::has_request));
                break;
            case Kind::resume:
                HelperProcess::reply(attachment.resume());
                break;
            case Kind::release:
                HelperProcess::reply(attachment.release());
                break;
            case Kind::grow:
                if (const Result<void> grown = attachment.device().grow(request->size); !grown) {
                    HelperProcess::warn(grown.error().message);
                }
                break;
        }
    }
}

void remove_footprint(const KernelDiskOptions& options, bool write_out_first) {
    if (options.link_dir) {
        DeviceLink::remove_stale(*options.link_dir);
    }
    const Footprint footprint(options);
    if (write_out_first) {
        HelperProcess::reply(Result<std::string>(footprint.write_out_caches()));
    }
    HelperProcess::reply(footprint.remove());
}

}  // namespace twinpath::exports
