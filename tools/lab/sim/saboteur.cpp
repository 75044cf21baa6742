#include "tools/lab/sim/saboteur.hpp"

#include "tools/lab/sim/draw.hpp"
#include "transport/io/text.hpp"
#include "transport/scsi/sense.hpp"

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
    if (cluster_.contest && random_.chance(0.25)) {
        return harm_second_host();
    }
    if (cluster_.settings.topology == Topology::array && random_.chance(0.15)) {
        return strand_writes();
    }
    const auto harm = pick(
        random_, {&Saboteur::break_one_link, &Saboteur::break_one_link, &Saboteur::break_one_link,
                  &Saboteur::break_one_link, &Saboteur::break_one_link, &Saboteur::break_one_link,
                  &Saboteur::break_all_links, &Saboteur::disturb_target, &Saboteur::disturb_target,
                  &Saboteur::disturb_target, &Saboteur::disturb_target, &Saboteur::interject,
                  &Saboteur::restart_target, &Saboteur::restart_target, &Saboteur::restart_host,
                  &Saboteur::unplug_hca, &Saboteur::administer});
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
    const std::vector<SimHca> hcas = random_.chance(0.5) ? cluster_.host->hcas : cluster_.ports();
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
    for (const SimHca& hca : random_.chance(0.5) ? cluster_.host->hcas : cluster_.ports()) {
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
    const size_t node = cluster_.settings.node_of(port);
    const bool breaks_port = fault == "hold-write" && random_.chance(0.5);
    if (fault == "hold-write") {
        fault += fmt::format(" count {}", pick(random_, {1, 1, 4}));
    }
    if (random_.chance(0.6)) {
        fault += fmt::format(" port {}", node == 0 ? port : 0);
    }
    fault = lasts ? lasting(fault, draw_duration()) : fault;
    judge_.trace("fault", "target {}: {}", node, fault);
    cluster_.nodes[node].fault(fault);
    // A held write is most dangerous once its path has gone.
    if (breaks_port) {
        cluster_.hurry_workloads();
        later(up_to(random_, 10ms),
              [this, port] { break_link(cluster_.ports()[port], "down for 50ms"); });
    }
}

// A controller holds writes and drops out of reach, while its partner invites a useless fence.
void Saboteur::strand_writes() {
    const size_t node = random_.below(cluster_.nodes.size());
    const Duration duration = 1s + draw_duration();
    const std::string fault = lasting("hold-write count 4", duration);
    judge_.trace("fault", "target {}: {}", node, fault);
    cluster_.nodes[node].fault(fault);
    cluster_.hurry_workloads();
    later(up_to(random_, 10ms), [this, node, duration] {
        for (const SimHca& port : cluster_.nodes[node].ports) {
            break_link(port, lasting("down", duration));
        }
    });
}

void Saboteur::interject() {
    using scsi::SenseCode;
    using scsi::SenseKey;
    constexpr SenseCode kBecomingReady{0x0401};
    constexpr SenseCode kOperationInProgress{0x0407};
    const auto sense =
        pick<scsi::Sense>(random_, {{SenseKey::medium_error, SenseCode::write_error, true},
                                    {SenseKey::aborted_command, SenseCode::none},
                                    {SenseKey::aborted_command, SenseCode::communication_failure},
                                    {SenseKey::not_ready, kBecomingReady},
                                    {SenseKey::not_ready, kOperationInProgress}});
    const scsi::FixedSense bytes = scsi::encode(sense);
    // That would also swallow a unit attention, which a host that was thrown out depends on.
    const bool executes =
        sense.key == SenseKey::aborted_command && !cluster_.contest && random_.chance(0.5);
    const Duration duration = draw_duration();
    const bool lasts = sense.key == SenseKey::not_ready;
    const uint64_t commands = lasts ? UINT64_MAX : pick<uint64_t>(random_, {1, 3, 8});
    judge_.trace("fault", "target: {}{}{} for {}, to {} commands",
                 sense.is_deferred ? "deferred " : "", scsi::describe(sense),
                 executes ? " after the work" : "", format_duration(duration),
                 lasts ? "all" : std::to_string(commands));
    cluster_.interjection = {{.sense = {bytes.begin(), bytes.end()}, .executes = executes},
                             commands,
                             world_.scheduler.now() + duration};
}

void Saboteur::restart_target() {
    const Settings& settings = cluster_.settings;
    if (!settings.target.imitation.can_persist()) {
        // The host would rightly stop writing.
        if (settings.reserves) {
            return disturb_target();
        }
        if (cluster_.contest) {
            cluster_.contest->referee.on_keys_forgotten();
        }
    }
    const size_t node = random_.below(settings.node_count());
    if (!settings.is_clone(node) && random_.chance(0.5)) {
        cut_power();
    } else {
        const bool crashes = random_.chance(0.5);
        judge_.trace("fault", "target {} {}", node, crashes ? "crashes" : "restarts");
        if (crashes) {
            cluster_.crash_node(node);
        }
        cluster_.start_node(node);
    }
    if (random_.chance(0.5)) {
        const std::string outage = lasting("cut", draw_duration());
        for (const SimHca& port : cluster_.nodes[node].ports) {
            break_link(port, outage);
        }
    }
}

// The controllers of an array have one cache, and lose it together.
void Saboteur::cut_power() {
    const Settings& settings = cluster_.settings;
    const size_t nodes = settings.topology == Topology::array ? 2 : 1;
    for (size_t node = 0; node < nodes; ++node) {
        cluster_.crash_node(node);
        ++cluster_.nodes[node].options.cache_incarnation;
    }
    size_t blocks_lost = 0;
    for (Cluster::Lun& lun : cluster_.luns) {
        for (const uint64_t block : lun.store->lose_cache(lun.workload.options().block_size)) {
            lun.workload.note_rollback(block);
            ++blocks_lost;
        }
        if (settings.target.fencing) {
            lun.workload.note_cache_loss();
        }
    }
    judge_.trace("fault", "the target loses power, and {} blocks", blocks_lost);
    // A target that names its cache is believed, and any other is checked.
    excuses_.lost_cache |= settings.target.fencing || blocks_lost > 0;
    for (size_t node = 0; node < nodes; ++node) {
        cluster_.start_node(node);
    }
}

void Saboteur::harm_second_host() {
    if (random_.chance(0.3)) {
        judge_.trace("fault", "the second host crashes and restarts");
        cluster_.crash_second_host();
        return cluster_.start_second_host();
    }
    const std::string fault = draw_link_fault();
    for (const SimHca& hca : cluster_.second_host->hcas) {
        if (random_.chance(0.7)) {
            break_link(hca, fault);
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
    if (cluster_.second_host) {
        cluster_.second_host->clear_faults();
    }
    cluster_.interjection = {};
    for (const SimTarget& node : cluster_.nodes) {
        node.service->clear_faults();
    }
    for (const SimHca& port : cluster_.ports()) {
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
