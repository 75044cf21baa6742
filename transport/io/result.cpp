#include "transport/io/result.hpp"

#include <cerrno>
#include <system_error>

namespace twinpath {
namespace {

Errc code_for(int error_number) {
    switch (error_number) {
        case EINVAL:
            return Errc::invalid_argument;
        case EPERM:
        case EACCES:
            return Errc::permission_denied;
        case ENOENT:
        case ENODEV:
        case EADDRNOTAVAIL:
            return Errc::not_found;
        case EADDRINUSE:
        case EBUSY:
        case EEXIST:
            return Errc::in_use;
        case ENOMEM:
        case ENOSPC:
        case EMFILE:
            return Errc::exhausted;
        case ENOSYS:
        case EOPNOTSUPP:
            return Errc::unsupported;
        case ENETUNREACH:
        case EHOSTUNREACH:
        case ECONNREFUSED:
            return Errc::unreachable;
        case ETIMEDOUT:
            return Errc::timed_out;
        default:
            return Errc::io_error;
    }
}

}  // namespace

Error system_error(int error_number, std::string_view action, std::string_view next_step) {
    std::string message(action);
    message += ": " + std::generic_category().message(error_number);
    if (!next_step.empty()) {
        message += "; ";
        message += next_step;
    }
    return {code_for(error_number), std::move(message)};
}

}  // namespace twinpath
