#include "tools/preload/returns.hpp"

#include <cerrno>

#include "transport/io/log.hpp"

namespace twinpath::preload {
namespace {

int number_of(Errc code) {
    switch (code) {
        case Errc::invalid_argument:
        case Errc::invalid_state:
        case Errc::invalid_handle:
            return EINVAL;
        case Errc::permission_denied:
            return EPERM;
        case Errc::not_found:
            return ENODEV;
        case Errc::in_use:
            return EBUSY;
        case Errc::exhausted:
            return ENOMEM;
        case Errc::unsupported:
            return EOPNOTSUPP;
        case Errc::malformed:
            return EFAULT;
        case Errc::unreachable:
            return ENETUNREACH;
        case Errc::rejected:
            return ECONNREFUSED;
        case Errc::timed_out:
            return ETIMEDOUT;
        case Errc::io_error:
            break;
    }
    return EIO;
}

}  // namespace

Error invalid(std::string reason) {
    return {Errc::invalid_argument, std::move(reason)};
}

Error not_supported(std::string_view what) {
    return {Errc::unsupported, fmt::format("the emulated HCA does not support {}", what)};
}

Error bad_memory(std::string reason) {
    return {Errc::malformed, std::move(reason)};
}

int as_number(const Result<void>& result, const char* call) {
    if (result) {
        return 0;
    }
    log::debug("{}: {}", call, result.error().message);
    return errno = number_of(result.error().code);
}

int as_minus_one(const Result<void>& result, const char* call) {
    if (as_number(result, call) == EBUSY) {
        errno = EADDRINUSE;
    }
    return result ? 0 : -1;
}

}  // namespace twinpath::preload
