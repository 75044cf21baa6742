#include "tools/target/host/target_host.hpp"

#include "tools/host/event_requests.hpp"
#include "tools/host/settings.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {
namespace {

verbs::Guid guid_for(const Endpoint& first_port) {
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
                                                       const TargetHostOptions& options) {
    std::unique_ptr<TargetHost> host(new TargetHost(loop, options));
    TargetOptions target = options.target;
    if (target.guid == verbs::Guid{}) {
        target.guid = guid_for({options.addresses.front(), options.service_port});
    }
    target.instance = host::fresh_seed() | 1;
    // First, so that a killed predecessor has gone, and an address in use leaves no new file
    // behind.
    TWINPATH_TRY(host->hcas_.start(options.addresses));
    TWINPATH_ASSIGN(host->roster_, LunRoster::load(options.state, target.guid, options.luns));
    const std::vector<LunRoster::Entry> entries = host->roster_->entries();
    std::vector<LunSpec> luns = options.luns;
    std::ranges::transform(entries, std::back_inserter(luns), &LunRoster::Entry::lun);
    TWINPATH_ASSIGN(target.cache_incarnation, host->stores_.cache_incarnation(luns));
    options.admission.apply(options.hcas, target);
    TWINPATH_ASSIGN(host->target_, Target::create(loop, host->events_, target));
    // Nobody is answered until the loop runs.
    for (const host::HcaSet::Hca& hca : host->hcas_.all()) {
        TWINPATH_TRY(host->target_->add_port(hca.device, options.service_port));
    }
    for (const auto& [lun, is_given] : entries) {
        const Result<void> added = host->add_lun(*lun.number, lun);
        if (!added && is_given) {
            return added.error();
        }
        // Only a running target can be told to forget it.
        if (!added) {
            log::warning("going on without LUN {0}, which 'twinpath lun remove {0}' forgets: {1}",
                         *lun.number, added.error().message);
        }
    }
    TWINPATH_TRY(host->roster_->commit());
    return host;
}

bool TargetHost::serves(uint32_t number) const {
    return std::ranges::count(target_->status().luns, number, &LunStatus::number) > 0;
}

Result<void> TargetHost::add_lun(uint32_t number, LunSpec lun) {
    lun.options.read_only |= is_read_only_;
    const Result<std::shared_ptr<BackingStore>> store = stores_.open(lun);
    TWINPATH_TRY(store);
    for (const std::string& entry : admission_.shut_out_of(lun.options.allowed)) {
        log::warning("LUN {0} allows {1}, but the target does not; add --allow {1}", number, entry);
    }
    return target_->add_lun(number, *store, lun.options);
}

Result<void> TargetHost::stop() {
    const std::vector<std::shared_ptr<BackingStore>> stores = stores_.files();
    target_.reset();
    Result<void> outcome;
    for (const auto& store : stores) {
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

Result<std::string> TargetHost::handle(const host::Words& words) {
    const std::string& command = words.front();
    const std::span arguments = std::span(words).subspan(1);
    if (command == "status") {
        return status_json(*this);
    }
    if (command == "events") {
        return host::handle_events(events_, arguments);
    }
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
