#include "tools/stack/surveys.hpp"

#include "tools/host/status_parts.hpp"
#include "tools/stack/initiator_host.hpp"
#include "tools/stack/status_json.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

constexpr Duration kLookInterval = 10ms;
// A refusal can pass, as when the target is just starting.
constexpr Duration kPatienceWithRefusal = 500ms;
constexpr Duration kLongestTrial = 10min;

const host::HcaSet::Hca* hca_of(const InitiatorHost& host, const PathSpec& path) {
    const auto found =
        std::ranges::find(host.hcas().all(), path.local, &host::HcaSet::Hca::address);
    return found == host.hcas().all().end() ? nullptr : &*found;
}

Result<PathSpec> path_to_survey(const InitiatorHost& host, std::span<const std::string> words,
                                size_t count) {
    if (words.size() != count) {
        return Error{Errc::invalid_argument, "use 'twinpath discover' or 'twinpath doctor'"};
    }
    Result<PathSpec> path = PathSpec::parse(words.front());
    if (path && hca_of(host, *path) == nullptr) {
        return Error{Errc::not_found, "no HCA here has that address; 'twinpath hca' lists them"};
    }
    return path;
}

bool is_refusal(const std::optional<Error>& error) {
    return error && error->code == Errc::rejected;
}

}  // namespace

Surveys::Surveys(EventLoop& loop, const InitiatorHost& owner, host::SlicedReplies& replies)
    : loop_(loop),
      owner_(owner),
      replies_(replies),
      next_look_(loop, [this] { look_at_trials(); }) {}

Surveys::~Surveys() = default;

std::optional<srp::PortId> Surveys::attached_id(const PathSpec& path) const {
    const std::string& hca = hca_of(owner_, path)->name;
    for (const initiator::PortalStatus& portal : owner_.discovery().portals()) {
        if (portal.hca == hca && portal.portal == path.portal && owner_.tree().find_hca(hca)) {
            return owner_.initiator_id(hca, path.portal);
        }
    }
    return std::nullopt;
}

Result<std::string> Surveys::initiator_id(std::span<const std::string> words) const {
    const Result<PathSpec> path = path_to_survey(owner_, words, 1);
    TWINPATH_TRY(path);
    const verbs::Guid ca_guid = hca_of(owner_, *path)->device->attributes().ca_guid;
    const srp::PortId unless_given =
        attached_id(*path).value_or(initiator::default_initiator_id(ca_guid, path->portal));
    return path->settings.initiator_id.value_or(unless_given).to_string();
}

std::optional<uint32_t> Surveys::expected_mtu(const PathSpec& path) const {
    const host::HcaSet::Hca* hca = hca_of(owner_, path);
    if (hca == nullptr || hca->link == nullptr ||
        owner_.hcas().options().link != host::LinkKind::roce) {
        return std::nullopt;
    }
    const Result<verbs::Mtu> route = hca->link->route_mtu(path.portal.address);
    const verbs::Mtu limit = owner_.multipath().options().session.channel.max_mtu;
    return route ? std::optional<uint32_t>(to_underlying(std::min(*route, limit))) : std::nullopt;
}

void Surveys::survey(std::span<const std::string> words, const host::ControlServer::Reply& reply) {
    const Result<PathSpec> path = path_to_survey(owner_, words, 2);
    if (!path) {
        return reply(path.error());
    }
    const Result<Duration> timeout = parse_duration(words[1]);
    if (!timeout) {
        return reply(timeout.error());
    }
    if (const auto id = attached_id(*path);
        id && path->settings.initiator_id.value_or(*id) == *id) {
        return replies_.send(status_slices(owner_, expected_mtu(*path)), reply);
    }
    if (const Result<void> started = start_trial(*path, *timeout, reply); !started) {
        reply(host::dump({{"problem", started.error().message}}));
    }
}

Result<void> Surveys::start_trial(const PathSpec& path, Duration timeout,
                                  const host::ControlServer::Reply& reply) {
    for (Trial& trial : trials_) {
        if (trial.path.local == path.local && trial.path.portal == path.portal &&
            trial.path.settings.initiator_id == path.settings.initiator_id &&
            trial.path.target_id == path.target_id) {
            trial.replies.push_back(reply);
            return {};
        }
    }
    if (trials_.size() == tools::RequestServer::kMaxClients) {
        return Error{Errc::exhausted, "the attach is trying too many paths; give fewer at once"};
    }
    InitiatorOptions options{.hcas = owner_.hcas().options(),
                             .borrowed_hcas = {*hca_of(owner_, path)},
                             .paths = {path},
                             .multipath = owner_.multipath().options()};
    options.multipath.paths.clear();
    options.multipath.disks.clear();
    options.multipath.read_only = true;
    Result<std::unique_ptr<InitiatorHost>> host = InitiatorHost::create(loop_, options);
    TWINPATH_TRY(host);
    trials_.push_back({.path = path,
                       .host = *std::move(host),
                       .start = loop_.now(),
                       .deadline = loop_.now() + std::min(timeout, kLongestTrial),
                       .replies = {reply}});
    next_look_.arm_by(loop_.now() + kLookInterval);
    return {};
}

bool Surveys::is_over(const Trial& trial) const {
    const auto& paths = trial.host->multipath().paths();
    const auto is_up = [](const auto& monitored) { return monitored->path->is_active(); };
    const auto is_decided = [&](const auto& monitored) {
        return is_up(monitored) || is_refusal(monitored->path->last_error());
    };
    if (loop_.now() >= trial.deadline) {
        return true;
    }
    if (loop_.now() - trial.start < kPatienceWithRefusal) {
        return !paths.empty() && std::ranges::all_of(paths, is_up);
    }
    return paths.empty() ? is_refusal(trial.host->portals().front().last_error)
                         : std::ranges::all_of(paths, is_decided);
}

void Surveys::look_at_trials() {
    std::erase_if(trials_, [this](const Trial& trial) {
        if (!is_over(trial)) {
            return false;
        }
        trial.host->multipath().form_disks();
        for (const host::ControlServer::Reply& reply : trial.replies) {
            // The stack lasts until its status has been written.
            replies_.send(
                [host = trial.host, slices = status_slices(*trial.host, expected_mtu(trial.path))](
                    std::string& text) { return slices(text); },
                reply);
        }
        return true;
    });
    if (!trials_.empty()) {
        next_look_.arm_after(kLookInterval);
    }
}

}  // namespace twinpath::stack
