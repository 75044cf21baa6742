#include "tools/daemon/estate.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include "tools/export/block/options.hpp"
#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

constexpr const char* kOwnEntry = "attach";
constexpr char kWordEnd = '\x1f';
constexpr size_t kMaxSettingBytes = 32 * kKiB;

std::string mark(const std::string& text) {
    return fmt::format("{:016x}", stable_hash(text_bytes(text)));
}

std::vector<std::string> marks_of_paths(const Options& options) {
    std::vector<std::string> marks;
    marks.reserve(options.initiator.paths.size());
    struct stat network{};
    stat("/proc/self/ns/net", &network);
    for (const stack::PathSpec& path : options.initiator.paths) {
        marks.push_back(mark(
            fmt::format("{} {} {} {}", network.st_ino,
                        path.follows_route ? "" : path.local.to_string(), path.portal.to_string(),
                        path.settings.initiator_id.value_or(srp::PortId{}).to_string())));
    }
    return marks;
}

// No two attaches that run at once share one of these.
std::vector<std::string> marks_of_process(const Options& options) {
    std::vector<std::string> marks = marks_of_paths(options);
    marks.push_back(mark(host::absolute_path(options.control_path)));
    if (options.nbd_socket) {
        marks.push_back(mark(host::absolute_path(*options.nbd_socket)));
    }
    return marks;
}

// Each export takes five, here and in the keeper.
void raise_limit_on_open_files() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

// Refusing leaves the devices with the keeper, for a successor that can.
Result<void> check_can_serve(EventLoop& loop, const exports::KeeperLink& keeper) {
    const IoBackend& backend = SystemLoop::of(loop).backend();
    for (const auto& [name, entry] : keeper.entries()) {
        if (backend.kind() != IoBackendKind::io_uring && entry.find_number("ublk_id")) {
            return Error{
                Errc::unsupported,
                fmt::format(
                    "cannot take over a ublk device on epoll ({}); start again with io_uring",
                    backend.why_not_io_uring())};
        }
    }
    return {};
}

bool is_outdated_by(const host::Words& earlier, const host::Words& later) {
    if (later.front() == "policy" || earlier.front() == "policy") {
        return earlier.front() == later.front();
    }
    return later[1] == "reinstate" ? earlier[1] == "fail" && earlier[2] == later[2]
                                   : earlier == later && later[1] != "add" && later[1] != "remove";
}

}  // namespace

std::vector<std::string> marks_of(const ExportSpec& spec) {
    return spec.place() ? std::vector{mark(host::absolute_path(*spec.place()))}
                        : std::vector<std::string>{};
}

Result<std::unique_ptr<Estate>> Estate::open(EventLoop& loop, const Options& options) {
    exports::keeper::Address address;
    TWINPATH_ASSIGN(address.runtime_directory, host::runtime_directory());
    if (options.initiator.state_directory) {
        address.state_directory = host::absolute_path(*options.initiator.state_directory);
    }
    if (!options.is_transient) {
        raise_limit_on_open_files();
    }
    std::vector<std::string> marks = marks_of_process(options);
    for (const ExportSpec& spec : options.all_exports()) {
        std::ranges::copy(marks_of(spec), std::back_inserter(marks));
    }
    std::unique_ptr<Estate> estate(
        new Estate(loop, options, address, exports::keeper::claim_inheritance(address, marks)));
    TWINPATH_TRY(check_can_serve(loop, estate->keeper_));
    if (address.state_directory) {
        TWINPATH_TRY(estate->open_memories());
    }
    return estate;
}

Estate::Estate(EventLoop& loop, const Options& options, exports::keeper::Address address,
               exports::keeper::Inheritance inheritance)
    : options_(options), keeper_(loop, std::move(address), std::move(inheritance)) {
    if (const auto found = keeper_.entries().find(kOwnEntry); found != keeper_.entries().end()) {
        const tools::Parcel& earlier = found->second;
        was_handed_over_ = earlier.flag("handed_over");
        if (earlier.text("command") == mark(options.command_line)) {
            own_entry_ = earlier;
            is_rerun_ = !was_handed_over_ && earlier.list("paths") == marks_of_paths(options);
        }
        own_entry_.set_descriptor("memories", earlier.descriptor("memories"));
    }
    has_inherited_users_ = was_handed_over_ || !entries_with(kExportPrefix).empty();
}

Result<void> Estate::open_memories() {
    Result<exports::SharedMemories> memories =
        exports::SharedMemories::open(own_entry_.descriptor("memories"));
    TWINPATH_TRY(memories);
    own_entry_.set_descriptor("memories", memories_.emplace(*std::move(memories)).file());
    std::set<uint64_t> exported;
    for (const auto& [name, entry] : entries_with(kExportPrefix)) {
        const auto device = exports::KernelDiskOptions::unpack(entry);
        exported.insert(exports::SharedMemories::key_of(device.wwid, device.geometry.block_size));
    }
    memories_->forget_claims_except([&](uint64_t key) { return exported.contains(key); });
    return {};
}

exports::keeper::Entries Estate::entries_with(std::string_view prefix) const {
    exports::keeper::Entries found;
    std::ranges::copy_if(keeper_.entries(), std::inserter(found, found.end()),
                         [&](const auto& entry) { return entry.first.starts_with(prefix); });
    return found;
}

std::set<std::string> Estate::disks_exported_for_writing() const {
    std::set<std::string> wwids;
    for (const auto& [name, entry] : entries_with(kExportPrefix)) {
        if (const auto device = exports::KernelDiskOptions::unpack(entry);
            !device.geometry.read_only) {
            wwids.insert(device.wwid);
        }
    }
    return wwids;
}

std::optional<Duration> Estate::patience_for(std::optional<Duration> no_path_timeout) const {
    return options_.is_transient ? std::optional<Duration>(0s) : no_path_timeout;
}

// A transient attach needs a keeper only to remove an export, and starts one with its first.
Result<void> Estate::take_charge() {
    const bool needs_keeper = !options_.is_transient || !keeper_.entries().empty();
    store();
    return needs_keeper ? keeper_.take_charge() : Result<void>{};
}

void Estate::note_hand_over() {
    store(true);
}

void Estate::store(bool is_handing_over) {
    own_entry_.set("command", mark(options_.command_line))
        .set_list("paths", marks_of_paths(options_))
        .set_flag("handed_over", is_handing_over);
    keeper_.put(kOwnEntry, own_entry_,
                {.patience = patience_for(options_.initiator.multipath.no_path_timeout),
                 .is_incidental = !is_handing_over,
                 .marks = marks_of_process(options_)});
}

void Estate::note_default_disk(const std::string& wwid) {
    own_entry_.set("default_disk", wwid);
    store();
}

void Estate::note_removal(const std::string& spec_key) {
    if (std::ranges::count(options_.all_exports(), spec_key, &ExportSpec::key) > 0) {
        own_entry_.set_flag("removed " + spec_key, true);
        store();
    }
}

bool Estate::was_removed(const ExportSpec& spec) const {
    return own_entry_.flag("removed " + spec.key());
}

void Estate::note_setting(const host::Words& request) {
    std::vector<host::Words> all = settings();
    std::erase_if(all,
                  [&](const host::Words& earlier) { return is_outdated_by(earlier, request); });
    if (request.front() == "policy" || request[1] != "reinstate") {
        all.push_back(request);
    }
    std::vector<std::string> texts;
    size_t size = 0;
    for (const host::Words& words : all) {
        std::string& text = texts.emplace_back(host::encode_request(words));
        std::ranges::replace(text, '\0', kWordEnd);
        size += text.size() + sizeof("settings.1000");
    }
    if (size > kMaxSettingBytes) {
        log::warning("a restart will forget this change, since there have been too many");
        return;
    }
    own_entry_.set_list("settings", texts);
    store();
}

std::vector<host::Words> Estate::settings() const {
    std::vector<host::Words> all;
    for (std::string text : own_entry_.list("settings")) {
        std::ranges::replace(text, kWordEnd, '\0');
        all.push_back(*host::decode_request(text));
    }
    return all;
}

}  // namespace twinpath::daemon
