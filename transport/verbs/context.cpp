#include "transport/verbs/context.hpp"

#include <fmt/core.h>

namespace twinpath::verbs {

namespace {

Error only_emulated(std::string_view action) {
    return {Errc::unsupported,
            fmt::format("only the emulated HCA can {} through this interface", action)};
}

}  // namespace

Result<MemoryRegion> ProtectionDomain::register_memory_at(Bytes, uint64_t, Flags<Access>) {
    return only_emulated("register memory under another address");
}

Result<void> ProtectionDomain::register_again(MemoryRegion&, Bytes, uint64_t, Flags<Access>) {
    return only_emulated("change a region");
}

Result<MemoryRegion> ProtectionDomain::allocate_window(WindowType) {
    return only_emulated("allocate a memory window");
}

Result<void> CompletionQueue::resize(uint32_t) {
    return only_emulated("resize a CQ");
}

Result<void> QueuePair::adjust(const InitAttributes&, uint8_t) {
    return only_emulated("adjust a queue pair");
}

Result<void> QueuePair::check_send(const SendRequest&, size_t) const {
    return only_emulated("check a request without posting it");
}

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
