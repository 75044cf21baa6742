#include "tools/sim/saboteur.hpp"

#include "tools/sim/draw.hpp"
#include "transport/io/text.hpp"

namespace twinpath::sim {
namespace {

// A timeout below this may run out during the faults of one run.
constexpr Duration kShortTimeout = 10s;

std::string lasting(std::string_view fault, Duration duration) {
    return fmt::format("{} for {}us", fault, duration / 1us);
}

}  // namespace

void Saboteur::strike() {
    excuses_.outage = true;
    const auto harm = pick(
        random_, {&Saboteur::break_one_link, &Saboteur::break_one_link, &Saboteur::break_one_link,
                  &Saboteur::break_one_link, &Saboteur::break_one_link, &Saboteur::break_one_link,
                  &Saboteur::break_all_links, &Saboteur::disturb_target, &Saboteur::disturb_target,
                  &Saboteur::disturb_target, &Saboteur::disturb_target, &Saboteur::restart_target,
                  &Saboteur::restart_host, &Saboteur::unplug_hca, &Saboteur::administer});
    (this->*harm)();
}

Duration Saboteur::draw_duration() {
    const auto most = pick<Duration>(random_, {5ms, 60ms, 60ms, 400ms, 400ms, 2500ms});
    return most / 4 + up_to(random_, most * 3 / 4);
}

std::string Saboteur::draw_link_fault() {
    if (random_.chance(0.05)) {
        return "qp-error";
    }
    if (random_.chance(0.15)) {
        const char* kind = pick(random_, {"down", "down", "flap 40ms"});
        return lasting(kind, draw_duration());
    }
    const char* kind =
        pick(random_, {"cut", "cut", "hold", "hold", "hold", "loss 3%", "loss 30%",
                       "delay 8ms jitter 4ms", "delay 60ms", "reorder 20%", "duplicate 20%",
                       "corrupt 10%", "bandwidth 1M", "drop-large 600"});
    const char* direction = pick(random_, {"in", "out", "both"});
    return lasting(fmt::format("{} {}", kind, direction), draw_duration());
}

void Saboteur::break_link(const SimHca& hca, const std::string& fault) {
    judge_.trace("fault", "link {}: {}", hca.link->address().to_string(), fault);
    hca.fault(fault);
}

void Saboteur::break_one_link() {
    const std::vector<SimHca>& hcas =
        random_.chance(0.5) ? cluster_.host->hcas : cluster_.target.ports;
    const SimHca& hca = hcas[draw_side()];
    break_link(hca, draw_link_fault());
}

void Saboteur::break_all_links() {
    if (random_.chance(0.25)) {
        const Duration stall = draw_duration();
        judge_.trace("fault", "both machines stall for {}", format_duration(stall));
        return world_.scheduler.stall_for(stall);
    }
    const std::string fault = draw_link_fault();
    for (const SimHca& hca : random_.chance(0.5) ? cluster_.host->hcas : cluster_.target.ports) {
        break_link(hca, fault);
    }
}

void Saboteur::disturb_target() {
    std::string fault = pick(
        random_, {"hold-write", "hold-write", "hold-write", "hold-write", "logout", "busy",
                  "slow 30ms", "slow 700ms", "starve-credits", "medium-error", "alua transitioning",
                  "alua standby", "alua unavailable after 20ms", "alua non-optimized"});
    excuses_.medium_error |= fault == "medium-error";
    const bool lasts = fault != "logout";
    const size_t port = draw_side();
    const bool breaks_port = fault == "hold-write" && random_.chance(0.5);
    if (fault == "hold-write") {
        fault += fmt::format(" count {}", pick(random_, {1, 1, 4}));
    }
    if (random_.chance(0.6)) {
        fault += fmt::format(" port {}", port);
    }
    fault = lasts ? lasting(fault, draw_duration()) : fault;
    judge_.trace("fault", "target: {}", fault);
    cluster_.target.fault(fault);
    // A held write is most dangerous once its path has gone.
    if (breaks_port) {
        cluster_.hurry_workloads();
        later(up_to(random_, 10ms),
              [this, port] { break_link(cluster_.target.ports[port], "down for 50ms"); });
    }
}

void Saboteur::restart_target() {
    // The target forgets reservations, after which the host rightly stays out.
    if (cluster_.settings.reserves) {
        return disturb_target();
    }
    const std::string_view how = pick(random_, {"restarts", "crashes", "loses power"});
    judge_.trace("fault", "the target {}", how);
    if (how != "restarts") {
        cluster_.crash_target();
    }
    // Other targets say so in one response, and if a fault swallows that the host cannot know.
    if (how == "loses power" && cluster_.settings.target.fencing) {
        ++cluster_.target.options.cache_incarnation;
        for (Cluster::Lun& lun : cluster_.luns) {
            lun.workload.note_cache_loss();
        }
    }
    // Without a cache incarnation every restart looks like a loss of power.
    excuses_.lost_cache |= how == "loses power" || !cluster_.settings.target.fencing;
    cluster_.start_target();
    if (random_.chance(0.5)) {
        const std::string outage = lasting("cut", draw_duration());
        for (const SimHca& port : cluster_.target.ports) {
            break_link(port, outage);
        }
    }
}

void Saboteur::restart_host() {
    // A new process does not take over a reservation.
    if (cluster_.settings.reserves) {
        return unplug_hca();
    }
    judge_.trace("fault", "the host crashes and restarts");
    sequels_.clear();
    excuses_.host_crash = true;
    cluster_.crash_host();
    excuses_.host_crash = false;
    cluster_.start_host();
    if (random_.chance(0.5)) {
        const SimHca& hca = cluster_.host->hcas[draw_side()];
        break_link(hca, lasting("cut", draw_duration()));
    }
}

void Saboteur::unplug_hca() {
    const size_t hca = draw_side();
    if (!cluster_.host->tree.remove_hca(hca_name(hca))) {
        return break_one_link();
    }
    const Duration absence = draw_duration();
    judge_.trace("fault", "{} is removed for {}", hca_name(hca), format_duration(absence));
    later(absence, [this, hca] { cluster_.plug_in(hca); });
}

void Saboteur::administer() {
    mpio::Multipath& multipath = *cluster_.host->multipath;
    const std::string hca = hca_name(draw_side());
    if (random_.chance(0.5) && multipath.disable_path(hca)) {
        const Duration absence = draw_duration();
        judge_.trace("fault", "the paths of {} are disabled for {}", hca, format_duration(absence));
        // The HCA may have been removed by then, and its new paths are not disabled.
        return later(absence, [&multipath, hca] { std::ignore = multipath.reinstate_path(hca); });
    }
    judge_.trace("fault", "a LUN comes or goes");
    cluster_.toggle_spare_lun();
    if (random_.chance(0.5)) {
        multipath.rescan();
    }
}

void Saboteur::later(Duration delay, const std::function<void()>& sequel) {
    sequels_.emplace_back(world_.scheduler, sequel).timer.arm_after(delay);
}

void Saboteur::relent() {
    for (const Sequel& sequel : std::exchange(sequels_, {})) {
        if (sequel.timer.armed()) {
            sequel.work();
        }
    }
    judge_.trace("fault", "all faults end");
    cluster_.host->clear_faults();
    cluster_.target.service->clear_faults();
    for (const SimHca& port : cluster_.target.ports) {
        port.link->clear();
    }
}

bool Saboteur::explains(const mpio::Request& request, mpio::IoStatus status) const {
    const mpio::Options& options = cluster_.settings.host;
    const bool gives_up =
        excuses_.outage && options.no_path_timeout.value_or(kShortTimeout) < kShortTimeout;
    const bool times_out = excuses_.outage && options.session.command_timeout < kShortTimeout;
    switch (status) {
        case mpio::IoStatus::no_path:
            return gives_up;
        case mpio::IoStatus::device_error:
            return gives_up || times_out || excuses_.medium_error ||
                   (excuses_.lost_cache && request.operation == mpio::Operation::flush);
        case mpio::IoStatus::shut_down:
            return excuses_.host_crash;
        default:
            return false;
    }
}

}  // namespace twinpath::sim
