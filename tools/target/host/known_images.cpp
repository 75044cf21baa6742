#include "tools/target/host/known_images.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "tools/host/directories.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/target/event_kinds.hpp"
#include "tools/target/host/file_reservations.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

using Path = std::filesystem::path;

constexpr const char* kSyncFailureName = "/sync-failed";

bool is_missing(const Path& path) {
    return access(path.c_str(), F_OK) != 0 && errno == ENOENT;
}

// The same however its directory is spelt.
std::string record_path_of(const std::string& image) {
    const Path path = host::absolute_path(image);
    std::error_code unresolved;
    const Path directory = std::filesystem::weakly_canonical(path.parent_path(), unresolved);
    return unresolved ? path : directory / path.filename();
}

// Of the image's directory, or else of the nearest one above it that exists.
std::string mount_point_of(const std::string& image) {
    std::error_code ignored;
    Path directory = std::filesystem::weakly_canonical(Path(image).parent_path(), ignored);
    for (; directory.has_relative_path(); directory = directory.parent_path()) {
        struct statx status{};
        if (statx(AT_FDCWD, directory.c_str(), 0, 0, &status) == 0 &&
            (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
            break;
        }
    }
    return directory;
}

uint64_t nanoseconds_now() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// The record is about an earlier directory of that name. A bare mount point can be new too, but
// then the mount is another.
bool is_in_new_directory(const ImageRecord& record) {
    struct statx status{};
    if (statx(AT_FDCWD, Path(record.path).parent_path().c_str(), 0, STATX_BTIME, &status) != 0 ||
        (status.stx_mask & STATX_BTIME) == 0) {
        return false;
    }
    const auto born = std::chrono::seconds(status.stx_btime.tv_sec) +
                      std::chrono::nanoseconds(status.stx_btime.tv_nsec);
    return std::cmp_greater(born.count(), record.noted_at) &&
           mount_point_of(record.path) == record.mount_point;
}

// Its directory has been deleted, and not merely unmounted.
bool is_abandoned(const ImageRecord& record) {
    return is_missing(record.path) &&
           (is_missing(Path(record.path).parent_path()) || is_in_new_directory(record)) &&
           mount_point_of(record.path) == record.mount_point;
}

Result<ImageRecord> read_image_record(const std::string& file) {
    const Result<std::string> text = read_file(
        file, kMaxLunFileSize, "cannot read " + quoted_text(file), "check its permissions");
    TWINPATH_TRY(text);
    Result<ImageRecord> record = parse_image_record(*text);
    if (!record) {
        return Error{Errc::malformed,
                     fmt::format("{} {}; check that its image is whole, and then remove it",
                                 quoted_text(file), record.error().message)};
    }
    return record;
}

void report_if_failed(events::Sink& events, const Result<void>& saved) {
    if (!saved) {
        events.record(kStoreFailedEvent, {}, saved.error().message);
    }
}

}  // namespace

KnownImages::KnownImages(events::Sink& events, std::string directory)
    : events_(events), directory_(std::move(directory)) {
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator(directory_, ignored)) {
        if (file.path().extension() != ".image") {
            continue;
        }
        if (const Result<ImageRecord> record = read_image_record(file.path())) {
            records_[record->path] = *record;
        }
    }
}

std::string KnownImages::file_for(const std::string& image) const {
    return fmt::format("{}/{:016x}.image", directory_, stable_hash(text_bytes(image)));
}

Result<std::optional<ImageRecord>> KnownImages::record_at(const std::string& image) const {
    const Result<ImageRecord> record = read_image_record(file_for(image));
    if (!record && record.error().code != Errc::not_found) {
        return record.error();
    }
    return record ? std::optional(*record) : std::nullopt;
}

// One that is still in its place is a clone, whose history is its own.
std::optional<ImageRecord> KnownImages::record_of_moved(const Wwid& wwid) const {
    std::optional<ImageRecord> latest;
    for (const auto& [path, seen] : records_) {
        if (seen.wwid != wwid || !is_missing(path)) {
            continue;
        }
        if (const auto record = record_at(path);
            record && *record && (!latest || (*record)->noted_at > latest->noted_at)) {
            latest = *record;
        }
    }
    return latest;
}

Result<void> KnownImages::check_never_existed(const std::string& path,
                                              const std::optional<Wwid>& wwid) {
    const std::string image = record_path_of(path);
    const auto record = record_at(image);
    TWINPATH_TRY(record);
    if (*record && !is_in_new_directory(**record)) {
        const bool is_unmounted = mount_point_of(image) != (*record)->mount_point;
        return Error{
            Errc::not_found,
            fmt::format(
                "{} has been served before and is missing, so it is not made anew; {}, or "
                "if you deleted it on purpose, remove {} too",
                quoted_text(path),
                is_unmounted ? "mount " + quoted_text((*record)->mount_point) : "put it back",
                quoted_text(file_for(image)))};
    }
    for (const auto& [other, seen] : records_) {
        const bool has_moved = seen.wwid == wwid && is_missing(other) && !is_abandoned(seen);
        if (has_moved && !is_missing(file_for(other))) {
            return Error{
                Errc::not_found,
                fmt::format("{} is missing, and a blank image must not take the WWID that "
                            "{} had; put the image there, or if that disk is gone for "
                            "good, remove {}",
                            quoted_text(path), quoted_text(other), quoted_text(file_for(other)))};
        }
    }
    return {};
}

Result<StoreHistory> KnownImages::note(const BackingFile& file) {
    ImageRecord record{.path = record_path_of(file.path), .wwid = file.wwid};
    record.mount_point = mount_point_of(record.path);
    TWINPATH_ASSIGN(record.size, file.measure());
    const auto own = record_at(record.path);
    TWINPATH_TRY(own);
    const bool is_same_disk = *own && (*own)->wwid == file.wwid;
    std::optional<ImageRecord> before = is_same_disk ? *own : record_of_moved(file.wwid);
    // A disk that was thrown away has left its name to another.
    if (before && record.size < before->size && is_abandoned(*before)) {
        before.reset();
    }
    if (before) {
        if (record.size < before->size) {
            return Error{Errc::io_error,
                         fmt::format("{} has {} bytes, but had {} when it was last served; restore "
                                     "it, or if you shrank it on purpose, remove {}",
                                     quoted_text(file.path), record.size, before->size,
                                     quoted_text(file_for(before->path)))};
        }
        record.lost = before->lost;
    }
    const std::string record_file = file_for(record.path);
    record.noted_at =
        is_same_disk && !is_in_new_directory(**own) ? (*own)->noted_at : nanoseconds_now();
    if (record != *own) {
        TWINPATH_TRY(host::replace_state_file(record_file, text_of(record)));
    }
    if (*own && !is_same_disk) {
        forget_idle_reservations(directory_, (*own)->wwid);
    }
    records_[record.path] = record;
    prune(record.mount_point);
    if (!record.lost.empty()) {
        events_.record(
            kStoreFailedEvent, {.disk = file.wwid.as_shown()},
            fmt::format("{} was once cut short, and reads of those blocks fail; if it has "
                        "been restored, stop the target and remove {}",
                        quoted_text(file.path), quoted_text(record_file)));
    }
    return StoreHistory{
        .lost = record.lost,
        .on_change =
            [&events = events_, record, record_file](uint64_t size,
                                                     std::vector<ByteRange> lost) mutable {
                record.size = size;
                record.lost = std::move(lost);
                report_if_failed(events, host::replace_state_file(record_file, text_of(record)));
            },
        .on_sync_failure =
            [&events = events_, marker = directory_ + kSyncFailureName] {
                report_if_failed(events, host::replace_state_file(
                                             marker, fmt::format("{}\n", host::fresh_seed())));
            }};
}

uint64_t KnownImages::cache_losses() const {
    const std::string token = read_first_line(directory_ + kSyncFailureName);
    return token.empty() ? 0 : stable_hash(text_bytes(token));
}

// Looks only on a file system that is in use anyway, since another may hang.
void KnownImages::prune(const std::string& mount_point) {
    std::vector<ImageRecord> outdated;
    if (pruned_mounts_.insert(mount_point).second) {
        for (const auto& [path, record] : records_) {
            if (record.mount_point == mount_point && is_abandoned(record)) {
                outdated.push_back(record);
            }
        }
    }
    for (const ImageRecord& record : outdated) {
        forget(record);
    }
    while (records_.size() > kMostRecords) {
        const auto noted_at = [](const auto& entry) { return entry.second.noted_at; };
        forget(ImageRecord(std::ranges::min_element(records_, {}, noted_at)->second));
    }
}

void KnownImages::forget(const ImageRecord& record) {
    unlink(file_for(record.path).c_str());
    records_.erase(record.path);
    if (std::ranges::none_of(records_,
                             [&](const auto& other) { return other.second.wwid == record.wwid; })) {
        forget_idle_reservations(directory_, record.wwid);
    }
}

}  // namespace twinpath::target
