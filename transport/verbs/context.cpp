#include "transport/verbs/context.hpp"

namespace twinpath::verbs {

Result<size_t> Context::ci_call(const VendorCall& call) {
    for (const Handle* handle : call.handles) {
        if (handle == nullptr || handle->owner() != this) {
            return Error{Errc::invalid_handle,
                         "a handle of the vendor call does not belong to this context"};
        }
    }
    return vendor_call(call);
}

}  // namespace twinpath::verbs
