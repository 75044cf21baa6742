#include "mpio/disk/block_device.hpp"

#include <cerrno>

namespace twinpath::mpio {

int to_errno(IoStatus status) {
    switch (status) {
        case IoStatus::ok:
            return 0;
        case IoStatus::invalid_request:
            return EINVAL;
        case IoStatus::read_only:
            return EROFS;
        case IoStatus::no_space:
            return ENOSPC;
        case IoStatus::reservation_conflict:
            return EBADE;
        case IoStatus::unsupported:
            return EOPNOTSUPP;
        case IoStatus::device_error:
        case IoStatus::no_path:
        case IoStatus::shut_down:
            break;
    }
    return EIO;
}

}  // namespace twinpath::mpio
