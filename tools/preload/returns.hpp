#pragma once

#include "transport/io/result.hpp"

// The ways in which the API tells of failure. Each also sets errno, and logs the reason at the
// level debug.
namespace twinpath::preload {

// The error that becomes EINVAL.
Error invalid(std::string reason);
// The one that becomes EOPNOTSUPP.
Error not_supported(std::string_view what);
// The one that becomes EFAULT.
Error bad_memory(std::string reason);

// 0, or the error's number.
int as_number(const Result<void>& result, const char* call = __builtin_FUNCTION());
// 0 or -1. What is in use is an address, as in librdmacm.
int as_minus_one(const Result<void>& result, const char* call = __builtin_FUNCTION());

template <typename T>
T* as_pointer(const Result<T*>& result, const char* call = __builtin_FUNCTION()) {
    if (!result) {
        as_number(result.error(), call);
        return nullptr;
    }
    return *result;
}

}  // namespace twinpath::preload
