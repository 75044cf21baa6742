#include "tools/lab/strike_watch.hpp"

#include <nlohmann/json.hpp>

namespace twinpath::lab {
namespace {

constexpr Duration kLookInterval = 50ms;

}  // namespace

StrikeWatch::StrikeWatch(EventLoop& loop, TargetClient& client)
    : loop_(loop), client_(client), next_look_(loop, [this] { look(); }) {}

void StrikeWatch::prepare_for(const Fault& fault) {
    if (fault.ends_target_process()) {
        watched_.clear();
    } else if (fault.writes_awaited > 0 || (fault.mends() && !watched_.empty())) {
        prepared_at_ = loop_.now();
        ask(fault.mends());
    }
}

void StrikeWatch::watch(const Fault& fault, std::function<void()> on_strike) {
    watched_.push_back({fault.name() == "hold-write", fault.writes_awaited, latest_,
                        fault.duration ? prepared_at_ + *fault.duration : Instant::max(),
                        std::move(on_strike)});
    look();
}

void StrikeWatch::look() {
    if (!watched_.empty()) {
        ask(false);
    }
}

void StrikeWatch::ask(bool then_holds_end) {
    ++questions_;
    next_look_.cancel();
    client_.send({"status"}, [this, then_holds_end](const Result<std::string>& status) {
        if (status) {
            take_status(*status);
        }
        for (Watched& watched : watched_) {
            watched.lasts_until = then_holds_end ? Instant::min() : watched.lasts_until;
        }
        if (--questions_ == 0) {
            next_look_.arm_after(kLookInterval);
        }
    });
}

void StrikeWatch::take_status(const std::string& status) {
    try {
        const auto fields = nlohmann::json::parse(status);
        const auto listed = [faults = fields.at("faults").get<std::vector<std::string>>()](
                                std::string_view kind) -> size_t {
            return std::ranges::count_if(
                faults, [&](const std::string& fault) { return fault.starts_with(kind); });
        };
        latest_ = {listed("hold-write"), fields.at("held_writes").get<size_t>(),
                   listed("lose-write"), fields.at("counters").at("lost_writes").get<uint64_t>()};
    } catch (const nlohmann::json::exception&) {
        return;  // nothing has been shown to strike
    }
    std::erase_if(watched_, [this](const Watched& watched) {
        const bool is_hold_spent = loop_.now() < watched.lasts_until &&
                                   latest_.holds < watched.before.holds + watched.count;
        const bool has_struck = watched.is_hold
                                    ? latest_.held > watched.before.held || is_hold_spent
                                    : latest_.lost > watched.before.lost;
        if (has_struck) {
            watched.on_strike();
        }
        return has_struck || (watched.is_hold ? latest_.holds : latest_.losses_to_come) == 0;
    });
}

}  // namespace twinpath::lab
