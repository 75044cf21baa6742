#include "transport/verbs/context.hpp"

#include <fmt/core.h>

namespace twinpath::verbs {

Result<size_t> VendorCall::answer_with(std::string_view text) const {
    if (output.size() < text.size()) {
        return Error{Errc::invalid_argument,
                     fmt::format("the output of the vendor call does not fit; give it {} bytes",
                                 text.size())};
    }
    return copy_bytes(text_bytes(text), output);
}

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
