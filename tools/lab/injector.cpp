#include "tools/lab/injector.hpp"

#include "tools/lab/rig.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr Duration kPutBackRetryPause = 1s;

host::Words request_for(const Fault& fault) {
    host::Words request{"fault", fault.subject};
    request.insert(request.end(), fault.words.begin(), fault.words.end());
    return request;
}

}  // namespace

Injector::Injector(EventLoop& loop, stack::InitiatorHost& host, std::vector<stack::PathSpec> paths,
                   const TargetAccess& target, uint64_t seed)
    : host_(host),
      given_paths_(std::move(paths)),
      target_process_(target.process),
      random_(seed),
      put_back_(loop, [this] { put_hca_back(); }) {
    if (target.control_path) {
        target_client_.emplace(loop, *target.control_path);
        strikes_.emplace(loop, *target_client_);
    }
    for (const host::HcaSet::Hca& hca : host.hcas().all()) {
        if (hca.link != nullptr) {
            hca.link->reseed(random_.next());
        }
    }
}

const host::HcaSet::Hca* Injector::find_hca(std::string_view name) const {
    const auto& hcas = host_.hcas().all();
    const auto found = std::ranges::find(hcas, name, &host::HcaSet::Hca::name);
    return found == hcas.end() ? nullptr : &*found;
}

Result<Fault> Injector::prepare(Fault fault) {
    if (fault.is_on_target()) {
        const Rig rig{.has_target_control = target_client_.has_value(),
                      .has_target_process = target_process_ != nullptr};
        TWINPATH_TRY(rig.admits(fault));
        return fault;
    }
    if (fault.subject == kAnyHca) {
        // In the order of their names, which a removal does not change, so that a seed repeats.
        std::vector<std::string> names;
        std::ranges::transform(host_.hcas().all(), std::back_inserter(names),
                               &host::HcaSet::Hca::name);
        if (removed_) {
            names.push_back(removed_->name);
        }
        std::ranges::sort(names);
        fault.subject = names.empty() ? "hca0" : names[random_.below(names.size())];
    }
    if (fault.subject != kAllHcas && find_hca(fault.subject) == nullptr &&
        !is_removed(fault.subject)) {
        return Error{Errc::not_found, "there is no HCA named " + quoted_text(fault.subject) +
                                          "; 'twinpath hca' lists them"};
    }
    return fault;
}

void Injector::inject(const Fault& fault, const Done& done) {
    if (fault.is_on_target()) {
        inject_into_target(fault, done);
    } else {
        inject_into_hca(fault, done);
    }
}

void Injector::inject_into_hca(const Fault& fault, const Done& done) {
    if (fault.kind == Fault::Kind::remove) {
        return done(remove_hca(fault));
    }
    if (fault.kind == Fault::Kind::clear &&
        (is_removed(fault.subject) || fault.subject == kAllHcas)) {
        put_hca_back();
    }
    if (is_removed(fault.subject)) {
        return done(Error{Errc::not_found, fault.subject + " is removed; 'clear' puts it back"});
    }
    host_.handle(request_for(fault), [done](const Result<std::string>& reply) {
        done(reply ? Result<void>{} : reply.error());
    });
}

void Injector::inject_into_target(const Fault& fault, const Done& done) {
    host_.event_sink().record(events::kAdmin, {}, "fault " + fault.to_string());
    strikes_->prepare_for(fault);
    switch (fault.kind) {
        case Fault::Kind::freeze:
            target_process_->freeze(fault.duration);
            return done({});
        case Fault::Kind::crash:
            return done(target_process_->crash(fault.duration));
        case Fault::Kind::restart:
            return done(target_process_->restart());
        default:
            break;
    }
    if (fault.kind == Fault::Kind::clear && target_process_ != nullptr) {
        target_process_->mend();
    }
    target_client_->send(request_for(fault), [done](const Result<std::string>& reply) {
        done(reply ? Result<void>{} : reply.error());
    });
}

Result<void> Injector::remove_hca(const Fault& fault) {
    // With two out, the first to come back might get the other's name.
    if (removed_) {
        return Error{Errc::in_use, removed_->name + " is removed already; 'clear' puts it back"};
    }
    const host::HcaSet::Hca& hca = *find_hca(fault.subject);
    RemovedHca removed{hca.name};
    for (const initiator::PortalStatus& portal : host_.discovery().portals()) {
        if (portal.hca != hca.name) {
            continue;
        }
        const auto given = std::ranges::find_if(given_paths_, [&](const stack::PathSpec& path) {
            return path.local == hca.address && path.portal == portal.portal;
        });
        removed.paths.push_back(
            {hca.address, portal.portal,
             host_.multipath().options().paths.at(initiator::path_id(hca.name, portal.portal)),
             given != given_paths_.end() ? given->target_id : std::nullopt});
    }
    // A card that is pulled out says no goodbye to the target.
    if (hca.link != nullptr) {
        hca.link->inject({.kind = emu::FaultKind::cut});
    }
    host_.event_sink().record(events::kAdmin, {}, "fault " + fault.to_string());
    TWINPATH_TRY(host_.remove_path(removed.name));
    removed_ = std::move(removed);
    if (fault.duration) {
        put_back_.arm_after(*fault.duration);
    }
    return {};
}

void Injector::put_hca_back() {
    put_back_.cancel();
    while (removed_ && !removed_->paths.empty()) {
        const stack::PathSpec& path = removed_->paths.back();
        const Result<void> added = host_.add_path(path);
        const auto& hcas = host_.hcas().all();
        const auto hca = std::ranges::find(hcas, path.local, &host::HcaSet::Hca::address);
        // If it is there though this failed, the user has added it already.
        if (hca == hcas.end()) {
            log::error("cannot put {} back yet: {}", removed_->name, added.error().message);
            return put_back_.arm_after(kPutBackRetryPause);
        }
        if (hca->link != nullptr) {
            hca->link->reseed(Random(random_).next());
        }
        removed_->paths.pop_back();
    }
    removed_.reset();
}

void Injector::release_everything(const std::function<void()>& done) {
    for (const host::HcaSet::Hca& hca : host_.hcas().all()) {
        if (hca.link != nullptr) {
            hca.link->release_held();
        }
    }
    if (!target_client_) {
        return done();
    }
    strikes_->prepare_for({.kind = Fault::Kind::release});
    // A target that does not answer releases nothing, and the reads that follow will show that.
    target_client_->send({"fault", "target", "release"}, [done](const auto&) { done(); });
}

}  // namespace twinpath::lab
