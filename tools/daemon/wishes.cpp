#include "tools/daemon/wishes.hpp"

#include "tools/export/block/mount_table.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kSearchInterval = 1ms;
constexpr Duration kLateSearchInterval = 100ms;

bool may_pass(const Error& error) {
    return error.code == Errc::unreachable || error.code == Errc::timed_out ||
           error.code == Errc::not_found;
}

std::string describe_place(const Export& exported) {
    return quoted_text(exported.spec().place().value_or(exported.device_path()));
}

bool end_with(const Wishes::Wish& wish, const Result<void>& outcome) {
    wish.on_done(outcome);
    return true;
}

}  // namespace

Wishes::Wishes(const Export::Context& context, Registry& registry)
    : context_(context), registry_(registry), timer_(context.loop, [this] { advance(); }) {}

void Wishes::add(Wish wish) {
    if (!wish.on_done) {
        wish.on_done = log_failure;
    }
    entries_.push_back({std::move(wish), context_.loop.now()});
    timer_.arm_after(0s);
}

std::optional<std::string> Wishes::withdraw(const std::string& disk) {
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
        return entry.wish.spec.is_wanted() && lower_case(entry.wish.spec.disk) == lower_case(disk);
    });
    if (found == entries_.end()) {
        return std::nullopt;
    }
    const Wish wish = std::move(found->wish);
    entries_.erase(found);
    wish.on_done(Error{Errc::rejected, "the export was removed before its disk was there"});
    return wish.spec.key();
}

std::vector<ExportSpec> Wishes::waiting() const {
    std::vector<ExportSpec> specs;
    for (const Entry& entry : entries_) {
        if (entry.wish.spec.is_wanted()) {
            specs.push_back(entry.wish.spec);
        }
    }
    return specs;
}

void Wishes::hold(bool is_held) {
    is_held_ = is_held;
    timer_.arm_after(0s);
}

void Wishes::cancel() {
    for (const Entry& entry : std::exchange(entries_, {})) {
        if (!entry.wish.is_from_command && !entry.wish.is_patient) {
            entry.wish.on_done(
                Error{Errc::rejected, "it has stopped or restarted first; try again"});
        }
    }
}

void Wishes::advance() {
    for (auto entry = entries_.begin(); entry != entries_.end() && !is_held_;) {
        const bool has_ended = (entry->disk == nullptr && search(*entry)) ||
                               (entry->disk != nullptr && fulfil(*entry));
        entry = has_ended ? entries_.erase(entry) : std::next(entry);
    }
    if (!entries_.empty() && !is_held_) {
        const bool is_urgent = std::ranges::any_of(entries_, [](const Entry& entry) {
            return entry.disk == nullptr && entry.is_searching;
        });
        const bool all_are_late = std::ranges::all_of(entries_, &Entry::is_late);
        timer_.arm_after(is_urgent      ? kSearchInterval
                         : all_are_late ? kLateSearchInterval
                                        : 5 * kSearchInterval);
    }
}

bool Wishes::search(Entry& entry) {
    stack::DiskFinder& finder = context_.host.disks();
    const stack::DiskQuery query{entry.wish.spec.disk, entry.wish.spec.overwrite};
    if (!entry.is_searching) {
        entry.is_searching = finder.shows(query);
        entry.searching_since = context_.loop.now();
        return false;
    }
    const std::optional<Result<mpio::Disk*>> found = finder.look_for(
        query, context_.loop.now() - entry.searching_since, context_.options.connect_timeout);
    if (found && *found) {
        entry.disk = &registry_.served(***found);
        if (entry.wish.on_found) {
            entry.wish.on_found(*entry.disk);
        }
    } else if (found && entry.wish.is_patient && may_pass(found->error())) {
        entry.is_searching = false;
        note_late(entry, found->error());
    } else if (found) {
        return end_with(entry.wish, found->error());
    }
    return false;
}

void Wishes::note_late(Entry& entry, const Error& error) {
    if (!std::exchange(entry.is_late, true) && entry.wish.on_late) {
        entry.wish.on_late(error);
    }
}

bool Wishes::fulfil(Entry& entry) {
    const Wish& wish = entry.wish;
    if (!wish.spec.is_wanted()) {
        return end_with(wish, {});
    }
    if (const Export* existing = registry_.export_of(entry.disk->disk)) {
        return meet_with(*existing, wish);
    }
    if (waits_for_enclosing_mount(entry)) {
        return !wish.is_patient && entry.is_late &&
               end_with(wish, Error{Errc::in_use,
                                    "the mount that it lies in is waiting for its "
                                    "disk; try again once that is there"});
    }
    for (const Export& other : registry_.exports()) {
        if (wish.spec.place() &&
            (wish.spec.place() == other.spec().place() || wish.spec.encloses(other.spec()))) {
            return give_way_to(other, entry);
        }
        // It could not be written out and put back as one with the mount.
        if (wish.spec.file && other.spec().encloses(wish.spec)) {
            return end_with(
                wish,
                Error{Errc::invalid_argument,
                      fmt::format("{} is in the mount of disk {}; put the file somewhere else",
                                  quoted_text(*wish.spec.file), other.wwid())});
        }
    }
    registry_.add(wish.spec, *entry.disk, wish.on_done);
    return true;
}

bool Wishes::give_way_to(const Export& other, Entry& entry) {
    const Wish& wish = entry.wish;
    const bool has_lost_disk = other.is_being_taken_over() && !registry_.has_disk(other.wwid());
    if (registry_.is_removing(other)) {
        return false;
    }
    if (!has_lost_disk || !wish.is_from_command) {
        return end_with(wish, Error{Errc::in_use,
                                    fmt::format("disk {} is exported at {}; remove that first, or "
                                                "name another place",
                                                other.wwid(), describe_place(other))});
    }
    // The same words now lead to another disk, as when a target with a mem: LUN has restarted.
    const bool is_replaced = context_.estate.is_rerun() && other.spec_key() == wish.spec.key() &&
                             std::ranges::none_of(registry_.exports(), [&](const Export& inner) {
                                 return other.spec().encloses(inner.spec());
                             });
    if (is_replaced) {
        registry_.remove(other, true, log_failure);
    } else if (!std::exchange(entry.has_warned, true)) {
        log::warning(
            "{0} is kept for disk {1} until its no-path timeout; 'twinpath export remove "
            "--force --disk {1}' discards what it has not written",
            describe_place(other), other.wwid());
    }
    return false;
}

bool Wishes::meet_with(const Export& existing, const Wish& wish) {
    if (existing.state() != Export::State::serving || registry_.is_removing(existing)) {
        return false;
    }
    const ExportSpec& has = existing.spec();
    const bool differs = has.mount_options != wish.spec.mount_options ||
                         has.is_shared != wish.spec.is_shared ||
                         (wish.spec.overwrite && !wish.is_from_command);
    if (!has.has_place_of(wish.spec) || (differs && !wish.is_from_command)) {
        return end_with(
            wish, Error{Errc::in_use,
                        fmt::format("disk {} is exported otherwise, at {}; run "
                                    "'twinpath export remove --disk {}' first",
                                    existing.wwid(), describe_place(existing), existing.wwid())});
    }
    if (differs) {
        log::warning("{} keeps its earlier options until it is removed and added again",
                     describe_place(existing));
    }
    const std::optional<std::string>& mount_dir =
        existing.kernel_disk()->record().options.mount_dir;
    if (mount_dir && !exports::top_mount_at(*mount_dir)) {
        existing.kernel_disk()->mount_again(wish.on_done);
        return true;
    }
    return end_with(wish, {});
}

bool Wishes::waits_for_enclosing_mount(Entry& entry) {
    const ExportSpec& spec = entry.wish.spec;
    bool waits = false;
    bool is_late = false;
    for (const Entry& other : entries_) {
        waits |= other.wish.spec.encloses(spec);
        is_late |= other.wish.spec.encloses(spec) && other.is_late;
    }
    for (const Export& other : registry_.exports()) {
        if (other.spec().encloses(spec)) {
            waits |= other.state() != Export::State::serving || registry_.is_removing(other);
            is_late |= other.state() == Export::State::waiting;
        }
    }
    if (is_late) {
        note_late(entry, {Errc::unreachable, "the mount that it lies in is waiting for its disk"});
    }
    return waits;
}

}  // namespace twinpath::daemon
