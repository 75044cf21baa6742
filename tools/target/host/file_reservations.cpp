#include "tools/target/host/file_reservations.hpp"

#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "tools/host/directories.hpp"
#include "tools/target/event_kinds.hpp"
#include "tools/target/host/lun_files.hpp"
#include "tools/target/store/background_job.hpp"
#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::target {
namespace {

constexpr const char* kReservationsAttribute = "user.twinpath.reservations";

using StoredReservations = Result<std::optional<ReservationRecord>>;

std::string reservations_path(const std::string& directory, const Wwid& wwid) {
    return fmt::format("{}/{}.reservations", directory, wwid.as_shown());
}

StoredReservations read_reservations_file(const std::string& path, const Wwid& wwid) {
    const Result<std::string> text = read_file(
        path, kMaxLunFileSize, "cannot read " + quoted_text(path), "check its permissions");
    if (!text) {
        return text.error().code == Errc::not_found ? StoredReservations(std::nullopt)
                                                    : text.error();
    }
    const Result<ReservationRecord> record = parse_reservation_record(*text);
    if (!record || !record->state || record->wwid != wwid) {
        return Error{
            Errc::malformed,
            fmt::format("{} {}, so it is not known which hosts are fenced; restore it, or "
                        "stop those hosts and then remove it",
                        quoted_text(path), record ? "is damaged" : record.error().message)};
    }
    return *record;
}

Error unusable_copy(const ReservationPlace& place, std::string_view cause) {
    return {
        Errc::malformed,
        fmt::format("the record of reservations on {} {}; give the --state-dir with which it was "
                    "last served, or stop any fenced hosts and then run 'setfattr -x {}' on it",
                    quoted_text(place.image_path), cause, kReservationsAttribute)};
}

StoredReservations read_copy(const ReservationPlace& place) {
    std::string text(XATTR_SIZE_MAX, '\0');
    const ssize_t size =
        fgetxattr(place.image.get(), kReservationsAttribute, text.data(), text.size());
    if (size < 0) {
        return std::nullopt;
    }
    text.resize(size);
    const Result<ReservationRecord> record = parse_reservation_record(text);
    if (!record) {
        return unusable_copy(place, record.error().message);
    }
    // A copy of an image is another disk, though it may have kept the attribute.
    return record->wwid == place.wwid ? std::optional(*record) : std::nullopt;
}

void write_copy(const FileDescriptor& image, ReservationRecord record) {
    const auto try_to_write = [&] {
        const std::string text = text_of(record);
        return fsetxattr(image.get(), kReservationsAttribute, text.data(), text.size(), 0) == 0;
    };
    if (image && !try_to_write()) {
        record.state.reset();
        try_to_write();
    }
}

Result<ReservationRecord> latest_record(const ReservationPlace& place) {
    const StoredReservations file =
        read_reservations_file(reservations_path(place.directory, place.wwid), place.wwid);
    TWINPATH_TRY(file);
    const StoredReservations copy = read_copy(place);
    if (!copy && !*file) {
        return copy.error();
    }
    ReservationRecord latest =
        file->value_or(ReservationRecord{.wwid = place.wwid, .state = ReservationState{}});
    if (copy && *copy) {
        const ReservationRecord& carried = **copy;
        // Clones have one WWID, so the file may be about the other.
        const bool is_about_a_clone =
            latest.image != place.image_path && carried.image == place.image_path;
        if (carried.sequence > latest.sequence || is_about_a_clone) {
            if (!carried.state) {
                return unusable_copy(place, "had no room for them");
            }
            latest.state = carried.state;
            latest.sequence = std::max(latest.sequence, carried.sequence);
        }
    }
    latest.image = place.image_path;
    return latest;
}

class FileReservations final : public ReservationStore {
public:
    FileReservations(EventLoop& loop, events::Sink& events, ReservationPlace place,
                     const ReservationRecord& record)
        : ReservationStore(*record.state),
          events_(events),
          place_(std::move(place)),
          saved_(record),
          job_(loop) {}

    void save(ReservationState next, Done done) override {
        ReservationRecord record{place_.wwid, place_.image_path, saved_.sequence + 1, next};
        job_.start(std::bind_front(&FileReservations::replace, this, std::move(record)),
                   [this, next, done](const Result<void>& result) {
                       if (result) {
                           ReservationStore::save(next, done);
                           return;
                       }
                       events_.record(kStoreFailedEvent, {.disk = place_.wwid.as_shown()},
                                      "a change of reservations failed: " + result.error().message);
                       done(false);
                   });
    }

    void abandon_save() override {
        if (job_.is_running() && job_.wait()) {
            ReservationStore::save(*saved_.state, [](bool) {});
        }
    }

    // Blocks.
    Result<void> replace(const ReservationRecord& record) {
        const std::string path = reservations_path(place_.directory, place_.wwid);
        if (Result<void> written = host::replace_state_file(path, text_of(record)); !written) {
            // It may have got as far as the new name.
            std::ignore = host::replace_state_file(path, text_of(saved_));
            return written;
        }
        saved_ = record;
        write_copy(place_.image, record);
        return {};
    }

private:
    events::Sink& events_;
    ReservationPlace place_;
    ReservationRecord saved_;  // the job's, while it runs
    BackgroundJob job_;
};

}  // namespace

Result<std::unique_ptr<ReservationStore>> open_file_reservations(EventLoop& loop,
                                                                 events::Sink& events,
                                                                 ReservationPlace place) {
    const Result<ReservationRecord> record = latest_record(place);
    TWINPATH_TRY(record);
    auto store = std::make_unique<FileReservations>(loop, events, std::move(place), *record);
    // So that the file and the copy both have it, whichever is left behind by the next move. It is
    // no less safe than before if that fails.
    if (!record->state->keys.empty()) {
        std::ignore = store->replace(*record);
    }
    return store;
}

void forget_orphaned_reservations(const std::string& directory, const Wwid& wwid) {
    const std::string path = reservations_path(directory, wwid);
    if (const StoredReservations file = read_reservations_file(path, wwid);
        file && *file && access((*file)->image.c_str(), F_OK) != 0) {
        unlink(path.c_str());
    }
}

void forget_idle_reservations(const std::string& directory, const Wwid& wwid) {
    const std::string path = reservations_path(directory, wwid);
    if (const StoredReservations file = read_reservations_file(path, wwid);
        file && *file && (*file)->state->keys.empty()) {
        unlink(path.c_str());
    }
}

}  // namespace twinpath::target
