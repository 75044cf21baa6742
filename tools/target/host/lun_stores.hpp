#pragma once

#include "tools/target/host/image_watcher.hpp"
#include "tools/target/host/known_images.hpp"
#include "tools/target/host/lun_spec.hpp"

namespace twinpath::target {

struct LunStateOptions {
    std::optional<std::string> state_directory;  // else the user's own
    // Reservations are kept here alone, in place of the state directory and the images.
    std::optional<std::string> scratch_directory;
};

// Creates the targets' part of a state directory, by default of the user's own.
Result<std::string> open_lun_directory(const std::optional<std::string>& given_state);

// Opens the stores of a target's LUNs, with all that is remembered about them. The state directory
// is not touched until there is a file to serve.
class LunStores : Pinned {
public:
    LunStores(EventLoop& loop, events::Sink& events, LunStateOptions options)
        : loop_(loop), events_(events), options_(std::move(options)), watcher_(loop, events) {}

    Result<std::shared_ptr<BackingStore>> open(const LunSpec& lun);

    // Changes when the stores of these LUNs may have lost acknowledged writes.
    Result<uint64_t> cache_incarnation(std::span<const LunSpec> luns);

    // The file stores that are still in use.
    std::vector<std::shared_ptr<BackingStore>> files() const;
    bool has_sync_failed() const { return *has_sync_failed_; }

    // Opens a store's file for reading, if its path still leads to it and it is whole. Gives no
    // descriptor for memory.
    Result<FileDescriptor> open_again(const BackingStore& store) const;

private:
    struct OpenFile {
        std::weak_ptr<BackingStore> store;
        dev_t device = 0;
        ino_t inode = 0;
    };

    Result<void> open_state_directory();
    Result<BackingFile> open_image(const LunSpec& lun);
    Result<void> check_served_once(const std::string& path, const std::optional<Wwid>& wwid);
    Result<std::unique_ptr<ReservationStore>> open_reservations(const BackingFile& file);

    EventLoop& loop_;
    events::Sink& events_;
    LunStateOptions options_;
    std::string directory_;
    std::optional<KnownImages> known_;
    std::vector<OpenFile> files_;
    std::shared_ptr<bool> has_sync_failed_ = std::make_shared<bool>();  // stores may outlive this
    ImageWatcher watcher_;
};

}  // namespace twinpath::target
