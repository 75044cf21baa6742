#include "tools/daemon/write_claim.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {

void WriteClaim::stake(const mpio::ClaimKey& key, bool takes_over, Handler on_done) {
    // The disk cannot tell a killed process from a living one that has the same key.
    mpio::ClaimKey host = key;
    host.is_shared = false;
    const Result<void> locked =
        lock(fmt::format("{} {:x}", disk_.wwid(), to_underlying(host.encode())), false);
    if (!locked) {
        return on_done(conclude(key.is_shared, locked));
    }
    disk_.claim().stake(key, takes_over,
                        [this, key, on_done = std::move(on_done)](const Result<void>& staked) {
                            on_done(conclude(key.is_shared, staked));
                        });
}

Result<void> WriteClaim::conclude(bool is_shared, const Result<void>& staked) {
    lacks_reservations_ = !staked && staked.error().code == Errc::unsupported;
    const Result<void> outcome = lacks_reservations_ ? lock(disk_.wwid(), is_shared) : staked;
    if (!outcome) {
        return Error{outcome.error().code, fmt::format("cannot have disk {} for writing: {}",
                                                       disk_.wwid(), outcome.error().message)};
    }
    if (lacks_reservations_ && !is_shared) {
        log::warning(
            "disk {} has no persistent reservations, so other hosts cannot see that it is "
            "in use; let the target admit only this one",
            disk_.wwid());
    }
    return {};
}

// Each name is one byte of one file, so that no lock leaves anything behind.
Result<void> WriteClaim::lock(const std::string& name, bool is_shared) {
    const Result<std::string> directory = host::runtime_directory();
    TWINPATH_TRY(directory);
    const std::string path = *directory + "/disks.lock";
    if (!locks_) {
        locks_ = tools::share(
            FileDescriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)));
    }
    struct flock range{.l_type = static_cast<short>(is_shared ? F_RDLCK : F_WRLCK),
                       .l_whence = SEEK_SET,
                       .l_start = static_cast<off_t>(stable_hash(text_bytes(name)) >> 2),
                       .l_len = 1};
    if (locks_ && fcntl(locks_->get(), F_OFD_SETLK, &range) == 0) {
        return {};
    }
    const int cause = errno;
    if (cause == EAGAIN || cause == EACCES) {
        return Error{Errc::in_use,
                     "another attach on this host has it; detach that, or give each --shared"};
    }
    return system_error(cause, "cannot lock " + quoted_text(path), "check that directory");
}

// A keeper may hold the descriptor a moment longer.
void WriteClaim::unlock() {
    const struct flock all{.l_type = F_UNLCK, .l_whence = SEEK_SET};
    if (const tools::SharedDescriptor locks = std::exchange(locks_, nullptr)) {
        fcntl(locks->get(), F_OFD_SETLK, &all);
    }
}

void WriteClaim::pack(tools::Parcel& parcel) const {
    parcel.set_descriptor("claim", locks_).set_flag("lacks_reservations", lacks_reservations_);
}

void WriteClaim::inherit(const tools::Parcel& parcel) {
    locks_ = parcel.descriptor("claim");
    lacks_reservations_ = parcel.flag("lacks_reservations");
}

void WriteClaim::give_up() {
    is_giving_up_ = true;
    const auto on_done = [this](const Result<void>& result) {
        is_giving_up_ = false;
        if (!result) {
            log::warning(
                "disk {} is still marked as this host's, since it could not be reached. "
                "The same command can attach it again; any other needs --take-over",
                disk_.wwid());
            log::debug("giving up disk {}: {}", disk_.wwid(), result.error().message);
        }
    };
    if (!locks_) {
        return on_done({});
    }
    // The next host would not know to fence them.
    if (disk_.requests_in_flight() > 0) {
        return on_done(Error{Errc::in_use, "requests are still in flight"});
    }
    disk_.claim().give_up(on_done);
}

bool WriteClaim::is_worth_waiting_for() const {
    return is_giving_up_ && std::ranges::any_of(disk_.paths(), &mpio::DiskPath::reaches_disk);
}

}  // namespace twinpath::daemon
