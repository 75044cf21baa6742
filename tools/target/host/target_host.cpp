#include "tools/target/host/target_host.hpp"

#include "tools/host/event_requests.hpp"
#include "tools/host/settings.hpp"
#include "tools/target/host/memory_bequest.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {
namespace {

// For the links to send what is queued, before they are destroyed.
constexpr Duration kTimeToSayGoodbye = 1ms;

verbs::Guid guid_for(const TargetHostOptions& options) {
    if (options.target.guid != verbs::Guid{}) {
        return options.target.guid;
    }
    const Endpoint first_port{options.addresses.front(), options.service_port};
    constexpr uint64_t kLocallyAdministered = uint64_t{0x02} << 56;
    const std::string name = first_port.to_string();
    return verbs::Guid{kLocallyAdministered | stable_hash(text_bytes(name)) >> 8};
}

struct LastFlush final : StoreRequest {
    void on_store_done(StoreResult outcome) override { result = outcome; }

    std::optional<StoreResult> result;
};

}  // namespace

Result<std::unique_ptr<TargetHost>> TargetHost::create(EventLoop& loop,
                                                       const TargetHostOptions& options,
                                                       std::optional<Inheritance> inheritance) {
    std::unique_ptr<TargetHost> host(new TargetHost(loop, options));
    TargetOptions target = options.target;
    target.guid = guid_for(options);
    target.instance = host->instance_ =
        inheritance ? inheritance->instance : host::fresh_seed() | 1;
    // First, so that a killed predecessor has gone, and an address in use leaves no new file
    // behind.
    TWINPATH_TRY(host->hcas_.start(options.addresses));
    TWINPATH_ASSIGN(host->roster_, LunRoster::load(options.state, target.guid, options.luns));
    if (inheritance) {
        host->cache_incarnation_ = inheritance->cache_incarnation;
    } else {
        std::vector<LunSpec> luns = options.luns;
        std::ranges::transform(host->roster_->entries(), std::back_inserter(luns),
                               &LunRoster::Entry::lun);
        TWINPATH_ASSIGN(host->cache_incarnation_, host->stores_.cache_incarnation(luns));
    }
    target.cache_incarnation = host->cache_incarnation_;
    options.admission.apply(options.hcas, target);
    TWINPATH_ASSIGN(host->target_, Target::create(loop, host->events_, target));
    // Nobody is answered until the loop runs.
    for (const host::HcaSet::Hca& hca : host->hcas_.all()) {
        TWINPATH_TRY(host->target_->add_port(hca.device, options.service_port));
    }
    TWINPATH_TRY(host->serve_roster(inheritance ? &*inheritance : nullptr));
    if (inheritance && inheritance->has_writeback_failed()) {
        log::error("writes to a LUN may have been lost; check its storage and its data");
        host->target_->set_cache_incarnation(host->cache_incarnation_ = host::fresh_seed());
    }
    return host;
}

Result<void> TargetHost::check(const TargetHostOptions& options) {
    TargetOptions target = options.target;
    target.guid = guid_for(options);
    target.instance = 1;
    TWINPATH_TRY(Target::check(target));
    const Result<LunRoster> roster = LunRoster::load(options.state, target.guid, options.luns);
    TWINPATH_TRY(roster);
    for (const auto& [lun, is_given] : roster->entries()) {
        if (is_given && lun.file && !lun.size && access(lun.file->c_str(), R_OK) != 0) {
            const int cause = errno;
            return system_error(cause, "cannot open " + quoted_text(*lun.file), "correct the LUN");
        }
    }
    return {};
}

Result<void> TargetHost::serve_roster(Inheritance* inheritance) {
    for (const auto& [lun, is_given] : roster_->entries()) {
        const uint32_t number = *lun.number;
        FileDescriptor memory;
        if (inheritance != nullptr && !lun.file) {
            memory = std::move(inheritance->memory[number]);
        }
        const Result<void> added = add_lun(number, lun, std::move(memory));
        if (added) {
            continue;
        }
        if (inheritance != nullptr && (is_given || inheritance->images.contains(number))) {
            note_not_taken_over(
                fmt::format("LUN {} is not served: {}", number, added.error().message));
        } else if (is_given) {
            return added.error();
        } else {
            // Only a running target can be told to forget it.
            log::warning("going on without LUN {0}, which 'twinpath lun remove {0}' forgets: {1}",
                         number, added.error().message);
        }
    }
    if (inheritance == nullptr) {
        return roster_->commit();
    }
    for (const auto& [number, memory] : inheritance->memory) {
        if (memory) {
            log::warning("LUN {} is no longer given as memory, so its data is gone", number);
        }
    }
    if (const Result<void> committed = roster_->commit(); !committed) {
        log::warning("{}", committed.error().message);
    }
    return {};
}

void TargetHost::note_not_taken_over(const std::string& problem) {
    log::error("{}", problem);
    not_taken_over_ += (not_taken_over_.empty() ? "" : "\n") + problem;
}

Result<void> TargetHost::outcome_of_take_over() const {
    if (!not_taken_over_.empty()) {
        return Error{Errc::io_error, "restarted, but " + not_taken_over_};
    }
    return {};
}

Result<std::shared_ptr<BackingStore>> TargetHost::inherited_store(const LunSpec& lun,
                                                                  FileDescriptor memory) {
    Result<std::shared_ptr<BackingStore>> store = inherit_memory(std::move(memory));
    if (!store) {
        note_not_taken_over(fmt::format("LUN {} is blank: {}", *lun.number, store.error().message));
        return stores_.open(lun);
    }
    if (const Result<void> grown = (*store)->grow(*lun.size); !grown) {
        note_not_taken_over(
            fmt::format("LUN {} keeps its size: {}", *lun.number, grown.error().message));
    }
    return store;
}

Result<void> TargetHost::add_lun(uint32_t number, LunSpec lun, FileDescriptor inherited_memory) {
    lun.options.read_only |= is_read_only_;
    const Result<std::shared_ptr<BackingStore>> store =
        inherited_memory ? inherited_store(lun, std::move(inherited_memory)) : stores_.open(lun);
    TWINPATH_TRY(store);
    for (const std::string& entry : admission_.shut_out_of(lun.options.allowed)) {
        log::warning("LUN {0} allows {1}, but the target does not; add --allow {1}", number, entry);
    }
    TWINPATH_TRY(target_->add_lun(number, *store, lun.options));
    served_[number] = *store;
    return {};
}

Result<std::map<uint32_t, FileDescriptor>> TargetHost::hold_images() const {
    std::map<uint32_t, FileDescriptor> images;
    for (const auto& [number, store] : served_) {
        Result<FileDescriptor> image = stores_.open_again(*store);
        if (!image) {
            return Error{image.error().code,
                         fmt::format("{}, or remove LUN {}", image.error().message, number)};
        }
        if (*image) {
            images[number] = *std::move(image);
        }
    }
    return images;
}

void TargetHost::disconnect() {
    long_replies_.abandon();
    unflushed_ = stores_.files();
    target_.reset();
    loop_.run_for(kTimeToSayGoodbye);
}

Inheritance TargetHost::bequeath() {
    // A sync that has failed may have dropped writes, which the successor's flush would vouch for.
    Inheritance inheritance{
        .instance = instance_,
        .cache_incarnation = stores_.has_sync_failed() ? host::fresh_seed() : cache_incarnation_};
    for (const auto& [number, store] : served_) {
        if (std::optional<MemoryImage> image = store->release_memory()) {
            Result<FileDescriptor> memory =
                bequeath_memory(*std::move(image), store->reservations().state());
            if (memory) {
                inheritance.memory[number] = *std::move(memory);
            } else {
                log::error("LUN {} will be blank: {}", number, memory.error().message);
            }
        }
    }
    return inheritance;
}

Result<void> TargetHost::flush() {
    Result<void> outcome;
    for (const auto& store : unflushed_) {
        LastFlush flush;
        flush.operation = StoreOperation::flush;
        store->submit(flush);
        loop_.run_until([&] { return flush.result.has_value(); });
        if (flush.result != StoreResult::ok) {
            outcome =
                Error{Errc::io_error, "writes to " + quoted_text(store->name()) +
                                          " may have been lost; check its storage and its data"};
        }
    }
    return outcome;
}

void TargetHost::handle(const host::Words& words, const host::ControlServer::Reply& reply) {
    if (words.front() == "status") {
        long_replies_.send(status_slices(*this), reply);
    } else if (words.front() == "events") {
        host::send_events(events_, std::span(words).subspan(1), long_replies_, reply);
    } else {
        reply(carry_out(words));
    }
}

Result<std::string> TargetHost::carry_out(const host::Words& words) {
    const std::string& command = words.front();
    const std::span arguments = std::span(words).subspan(1);
    if (command == "fault" && !arguments.empty() && lower_case(arguments.front()) == "target") {
        return host::recorded_reply(events_, words, handle_fault(arguments));
    }
    if (command == "fault") {
        return host::silent_reply(hcas_.apply_fault(arguments, events_));
    }
    if (command == "lun") {
        return host::recorded_reply(events_, words, handle_lun(arguments));
    }
    if (command == "rescan") {
        return host::recorded_reply(events_, words, target_->rescan());
    }
    return Error{Errc::unsupported, "a target does not take " + quoted_text(command) +
                                        "; name an initiator's socket with --control"};
}

Result<void> TargetHost::handle_fault(std::span<const std::string> words) {
    if (words.size() == 2 && lower_case(words[1]) == "clear") {
        target_->clear_faults();
        return {};
    }
    const Result<TargetFault> fault = parse_target_fault(words.subspan(1));
    TWINPATH_TRY(fault);
    return target_->inject_fault(*fault);
}

Result<void> TargetHost::handle_lun(std::span<const std::string> words) {
    const Error wrong{Errc::invalid_argument,
                      "that is not a LUN command; see 'twinpath lun --help'"};
    if (words.size() < 2) {
        return wrong;
    }
    const Result<uint32_t> number = host::parse_number(words[1], 0, kMaxLunNumber);
    TWINPATH_TRY(number);
    if (words[0] == "remove" && words.size() == 2) {
        if (serves(*number) || !roster_->has_added(*number)) {
            TWINPATH_TRY(target_->remove_lun(*number));
            served_.erase(*number);
        }
        return roster_->note_removed(*number);
    }
    if (words[0] == "add" && words.size() == 3) {
        const Result<LunSpec> lun = LunSpec::parse(words[2], {});
        TWINPATH_TRY(lun);
        if (lun->number.value_or(*number) != *number) {
            return Error{Errc::invalid_argument, "the LUN is given two numbers; keep one"};
        }
        if (lun->file && !lun->file->starts_with('/')) {
            return Error{Errc::invalid_argument,
                         "the target has its own working directory; give the file's full path"};
        }
        // Before a file is made for it.
        if (serves(*number)) {
            return Error{Errc::in_use, "LUN " + std::to_string(*number) +
                                           " exists already; choose another number"};
        }
        TWINPATH_TRY(add_lun(*number, *lun));
        return roster_->note_added(*number, *lun);
    }
    if (words[0] == "resize" && words.size() == 3) {
        const Result<uint64_t> size = parse_size(words[2]);
        TWINPATH_TRY(size);
        TWINPATH_TRY(target_->resize_lun(*number, *size));
        return roster_->note_grown(*number, *size);
    }
    return wrong;
}

}  // namespace twinpath::target
