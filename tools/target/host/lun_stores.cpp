#include "tools/target/host/lun_stores.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "tools/host/directories.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/target/host/file_reservations.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {

Result<std::string> open_lun_directory(const std::optional<std::string>& given_state) {
    const Result<std::string> state =
        given_state ? host::private_directory(*given_state) : host::state_directory();
    TWINPATH_TRY(state);
    Result<std::string> directory = host::private_directory(*state + "/luns");
    // Files that are synced in a new directory last no longer than its name does.
    for (const std::string& above : {*state, *state + "/.."}) {
        fsync(FileDescriptor(::open(above.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
    }
    return directory;
}

Result<void> LunStores::open_state_directory() {
    if (known_) {
        return {};
    }
    TWINPATH_ASSIGN(directory_, open_lun_directory(options_.state_directory));
    known_.emplace(events_, directory_);
    return {};
}

Result<uint64_t> LunStores::cache_incarnation(std::span<const LunSpec> luns) {
    Result<uint64_t> of_kernel = kernel_cache_incarnation();
    if (!of_kernel ||
        std::ranges::none_of(luns, [](const LunSpec& lun) { return lun.file.has_value(); })) {
        return of_kernel;
    }
    TWINPATH_TRY(open_state_directory());
    return *of_kernel ^ known_->cache_losses();
}

Result<void> LunStores::check_served_once(const std::string& path,
                                          const std::optional<Wwid>& wwid) {
    struct stat status{};
    stat(path.c_str(), &status);
    std::erase_if(files_, [](const OpenFile& file) { return file.store.expired(); });
    for (const OpenFile& file : files_) {
        const std::shared_ptr<BackingStore> other = file.store.lock();
        if (file.device == status.st_dev && file.inode == status.st_ino) {
            return Error{Errc::in_use,
                         quoted_text(path) + " is in use by another LUN; serve each disk once"};
        }
        if (other->wwid() == wwid) {
            return Error{Errc::in_use,
                         fmt::format("{} has the WWID of {}; give each LUN a wwid of its own",
                                     quoted_text(path), quoted_text(other->name()))};
        }
    }
    return {};
}

Result<BackingFile> LunStores::open_image(const LunSpec& lun) {
    TWINPATH_TRY(check_served_once(*lun.file, lun.wwid));
    const bool is_there = access(lun.file->c_str(), F_OK) == 0 || errno != ENOENT;
    if (!is_there) {
        TWINPATH_TRY(known_->check_never_existed(*lun.file, lun.wwid));
    }
    if (!is_there && lun.size && *lun.size < lun.options.block_size) {
        return Error{Errc::invalid_argument,
                     fmt::format("{} would have {} bytes, less than one block; give a larger size",
                                 quoted_text(*lun.file), *lun.size)};
    }
    Result<BackingFile> file = BackingFile::open(
        *lun.file, {is_there ? std::nullopt : lun.size, lun.options.read_only}, events_);
    TWINPATH_TRY(file);
    file->wwid = lun.wwid.value_or(file->wwid);
    if (!is_there) {
        forget_orphaned_reservations(directory_, file->wwid);
    }
    TWINPATH_TRY(check_served_once(*lun.file, file->wwid));
    return file;
}

Result<std::unique_ptr<ReservationStore>> LunStores::open_reservations(const BackingFile& file) {
    ReservationPlace place{directory_, file.wwid, host::absolute_path(file.path)};
    if (options_.scratch_directory) {
        TWINPATH_ASSIGN(place.directory, host::private_directory(*options_.scratch_directory));
    } else if (!file.is_block_device) {
        place.image = FileDescriptor(fcntl(file.flushes.get(), F_DUPFD_CLOEXEC, 0));
    }
    return open_file_reservations(loop_, events_, std::move(place));
}

Result<std::shared_ptr<BackingStore>> LunStores::open(const LunSpec& lun) {
    if (!lun.file) {
        return open_memory_store(*lun.size, host::fresh_seed());
    }
    TWINPATH_TRY(open_state_directory());
    Result<BackingFile> file = open_image(lun);
    TWINPATH_TRY(file);
    auto reservations = open_reservations(*file);
    TWINPATH_TRY(reservations);
    StoreHistory history;
    if (!names_a_descriptor(file->path)) {
        TWINPATH_ASSIGN(history, known_->note(*file));
    }
    history.on_sync_failure = [failed = has_sync_failed_, record = history.on_sync_failure] {
        *failed = true;
        if (record) {
            record();
        }
    };
    const int descriptor = file->data.get();
    const bool is_block_device = file->is_block_device;
    auto store = make_file_store(loop_, events_, *std::move(file), std::move(history));
    TWINPATH_TRY(store);
    (*store)->keep_reservations_in(*std::move(reservations));

    struct stat status{};
    fstat(descriptor, &status);
    files_.push_back({*store, status.st_dev, status.st_ino});
    if (!is_block_device) {
        watcher_.watch(*store, descriptor);
    }
    return store;
}

Result<FileDescriptor> LunStores::open_again(const BackingStore& store) const {
    const auto served = std::ranges::find(
        files_, &store, [](const OpenFile& file) { return file.store.lock().get(); });
    if (served == files_.end()) {
        return FileDescriptor();
    }
    const std::string name = quoted_text(store.name());
    FileDescriptor file(::open(store.name().c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat status{};
    if (!file || fstat(file.get(), &status) != 0) {
        const int cause = errno;
        return system_error(cause, "cannot open " + name + " again", "put it back");
    }
    if (status.st_dev != served->device || status.st_ino != served->inode) {
        return Error{Errc::in_use, name + " is no longer the file that is served; put that back"};
    }
    if (std::cmp_less(lseek(file.get(), 0, SEEK_END), store.size())) {
        return Error{Errc::io_error, name + " has been cut short; restore it"};
    }
    return file;
}

std::vector<std::shared_ptr<BackingStore>> LunStores::files() const {
    std::vector<std::shared_ptr<BackingStore>> stores;
    for (const OpenFile& file : files_) {
        if (auto store = file.store.lock()) {
            stores.push_back(std::move(store));
        }
    }
    return stores;
}

}  // namespace twinpath::target
