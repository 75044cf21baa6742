#include "tools/target/host/image_watcher.hpp"

#include <sys/inotify.h>
#include <sys/stat.h>

#include "tools/target/event_kinds.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

constexpr Duration kPauseBetweenNotices = 10s;

bool has_no_name(int file) {
    struct stat status{};
    return fstat(file, &status) == 0 && status.st_nlink == 0;
}

}  // namespace

void ImageWatcher::watch(const std::shared_ptr<BackingStore>& store, int image) {
    if (has_no_name(image)) {
        return;
    }
    if (!notices_) {
        notices_ = FileDescriptor(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
        if (!notices_) {
            return;
        }
        watcher_.emplace(loop_, notices_.get(), [this] { read_notices(); });
    }
    // The closing of an earlier store on this image is no news to this one.
    read_notices();
    const std::string name = "/proc/self/fd/" + std::to_string(image);
    if (const int id = inotify_add_watch(notices_.get(), name.c_str(), IN_CLOSE_WRITE | IN_ATTRIB);
        id >= 0) {
        watched_[id] = {.store = store, .image = image};
    }
}

void ImageWatcher::read_notices() {
    // Those about a file carry no name.
    inotify_event notice{};
    while (read(notices_.get(), &notice, sizeof(notice)) == sizeof(notice)) {
        const auto found = watched_.find(notice.wd);
        if (found == watched_.end()) {
            continue;
        }
        if (found->second.store.expired()) {
            inotify_rm_watch(notices_.get(), notice.wd);
            watched_.erase(found);
        } else {
            on_notice(found->second, notice.mask);
        }
    }
}

void ImageWatcher::on_notice(Watched& watched, uint32_t what) {
    const std::shared_ptr<BackingStore> store = watched.store.lock();
    const events::Subject subject{.disk = store->wwid().as_shown()};
    store->inspect();
    if (!watched.is_deleted && has_no_name(watched.image)) {
        watched.is_deleted = true;
        events_.record(kStoreFailedEvent, subject,
                       quoted_text(store->name()) +
                           " was deleted or replaced while it was served; its data goes when the "
                           "target stops, so copy the disk now");
    }
    if ((what & IN_CLOSE_WRITE) != 0 && loop_.now() >= watched.quiet_until) {
        watched.quiet_until = loop_.now() + kPauseBetweenNotices;
        events_.record(events::kAdmin, subject,
                       "another process has had " + quoted_text(store->name()) +
                           " open for writing while it is served");
    }
}

}  // namespace twinpath::target
