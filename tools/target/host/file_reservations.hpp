#pragma once

#include "tools/target/file_store.hpp"

namespace twinpath::target {

struct ReservationPlace {
    std::string directory;
    Wwid wwid;
    std::string image_path;
    // If it is open, the image carries a copy in an extended attribute. That follows the image to
    // another state directory, user or host. The file counts, since only it is synced.
    FileDescriptor image;
};

// Fails if what was stored cannot be read: to start without it would let fenced hosts back in.
Result<std::unique_ptr<ReservationStore>> open_file_reservations(EventLoop& loop,
                                                                 events::Sink& events,
                                                                 ReservationPlace place);

// Removes the disk's file, unless a host is registered in it.
void forget_idle_reservations(const std::string& directory, const Wwid& wwid);
// For a blank image that takes the WWID of one that is gone.
void forget_orphaned_reservations(const std::string& directory, const Wwid& wwid);

}  // namespace twinpath::target
