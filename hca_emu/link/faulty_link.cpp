#include "hca_emu/link/faulty_link.hpp"

#include <algorithm>
#include <climits>

#include "hca_emu/link/link_counters.hpp"
#include "hca_emu/wire/icrc.hpp"

namespace twinpath::emu {
namespace {

// How far a reordered packet falls behind.
constexpr Duration kReorderLag = 200us;
// A bandwidth limit queues this much and drops the rest, as a switch does.
constexpr Duration kLongestBacklog = 50ms;

}  // namespace

void FaultyLink::Effects::add(const LinkFault& fault) {
    switch (fault.kind) {
        case FaultKind::down:
        case FaultKind::flap:
        case FaultKind::qp_error:
            break;
        case FaultKind::cut:
            cut = true;
            break;
        case FaultKind::hold:
            hold = true;
            break;
        case FaultKind::loss:
            loss = fault.probability;
            break;
        case FaultKind::reorder:
            reorder = fault.probability;
            break;
        case FaultKind::duplicate:
            duplicate = fault.probability;
            break;
        case FaultKind::corrupt:
            corrupt = fault.probability;
            break;
        case FaultKind::delay:
            delay = fault.time;
            jitter = std::min(fault.jitter, fault.time);
            break;
        case FaultKind::bandwidth:
            bytes_per_second = fault.bytes;
            break;
        case FaultKind::drop_large:
            largest_packet = fault.bytes;
            break;
    }
}

FaultyLink::FaultyLink(Scheduler& scheduler, std::unique_ptr<Link> inner, uint64_t seed)
    : scheduler_(scheduler),
      inner_(std::move(inner)),
      random_(seed),
      reported_carrier_(inner_->has_carrier()),
      next_change_(scheduler, [this] { apply_faults(); }),
      next_passage_(scheduler, [this] { pass_on_due_packets(); }),
      carrier_report_(scheduler, [this] { report_carrier(); }) {
    inner_->set_observer(this);
}

void FaultyLink::inject(const LinkFault& fault) {
    assert(fault.kind != FaultKind::flap || fault.time / 2 > Duration::zero());
    assert(fault.kind != FaultKind::bandwidth || fault.bytes > 0);
    if (fault.seed) {
        reseed(*fault.seed);
    }
    if (fault.kind == FaultKind::qp_error) {
        if (observer_ != nullptr) {
            observer_->on_queue_pair_fault();
        }
        return;
    }
    std::erase_if(faults_, [&](const ActiveFault& active) {
        return active.fault.kind == fault.kind && active.fault.direction == fault.direction;
    });
    faults_.push_back({fault, scheduler_.now()});
    apply_faults();
}

void FaultyLink::clear() {
    faults_.clear();
    apply_faults();
}

void FaultyLink::release_held() {
    release(in_);
    release(out_);
    plan_next_passage();
}

std::vector<std::string> FaultyLink::active_faults() const {
    std::vector<std::string> descriptions;
    descriptions.reserve(faults_.size());
    for (const ActiveFault& active : faults_) {
        descriptions.push_back(active.fault.to_string());
    }
    return descriptions;
}

bool FaultyLink::try_send(const OutboundPacket& packet) {
    if (!out_.engaged) [[likely]] {
        return inner_->try_send(packet);
    }
    if (inner_full_) {
        return false;
    }
    Envelope envelope = Envelope::of(packet);
    if (!admit(out_, envelope, packet.pieces)) {
        return true;
    }
    return inner_->try_send(envelope.outbound(packet.pieces));
}

Result<verbs::Mtu> FaultyLink::route_mtu(const IpAddress& peer) const {
    return inner_->route_mtu(peer);
}

std::vector<verbs::Counter> FaultyLink::counters() const {
    std::vector<verbs::Counter> all = inner_->counters();
    for (verbs::Counter& counter : all) {
        if (counter.name == kIcrcErrorsCounter) {
            counter.value += inbound_icrc_errors_;
        }
    }
    all.insert(all.end(), {{"fault_dropped", dropped_},
                           {"fault_corrupted", corrupted_},
                           {"fault_duplicated", duplicated_},
                           {"fault_reordered", reordered_},
                           {"fault_held", in_.held.size() + out_.held.size()}});
    return all;
}

void FaultyLink::on_packet(const InboundPacket& packet) {
    if (observer_ == nullptr) {
        return;
    }
    if (!in_.engaged) [[likely]] {
        observer_->on_packet(packet);
        return;
    }
    Envelope envelope = Envelope::of(packet);
    if (admit(in_, envelope, {&packet.bytes, 1})) {
        deliver(envelope, packet.bytes);
    }
}

void FaultyLink::on_writable() {
    if (std::exchange(inner_full_, false)) {
        pass_on_due_packets();
    }
    if (!inner_full_ && observer_ != nullptr) {
        observer_->on_writable();
    }
}

void FaultyLink::on_carrier_change(bool /*up*/) {
    report_carrier();
}

bool FaultyLink::admit(Lane& lane, Envelope& envelope, std::span<const ConstBytes> pieces) {
    const Effects& effects = lane.effects;
    const Instant now = scheduler_.now();
    const size_t size = OutboundPacket{.pieces = pieces}.size();
    if (is_lost(effects, size) || (effects.hold && lane.held.size() == kMaxHeldPackets)) {
        ++dropped_;
        return false;
    }
    if (size > 0 && random_.chance(effects.corrupt)) {
        ++corrupted_;
        envelope.damaged_bit = pick_bit_to_damage(size);
    }
    if (effects.hold) {
        lane.held.push(now, envelope, pieces);
        return false;
    }
    const std::optional<Instant> due = schedule_passage(lane, size);
    if (!due) {
        ++dropped_;
        return false;
    }
    const bool is_duplicated = random_.chance(effects.duplicate);
    if (*due == now && !is_duplicated && !lane.delayed.has_due(now)) {
        return true;
    }
    enqueue(lane, *due, envelope, pieces);
    if (is_duplicated) {
        ++duplicated_;
        enqueue(lane, *due, envelope, pieces);
    }
    return false;
}

bool FaultyLink::is_lost(const Effects& effects, size_t size) {
    const bool is_too_large = effects.largest_packet && size > *effects.largest_packet;
    return forced_down_ || effects.cut || is_too_large || random_.chance(effects.loss);
}

size_t FaultyLink::pick_bit_to_damage(size_t size) {
    const size_t bit = random_.below(size * CHAR_BIT);
    return bit / CHAR_BIT == kIcrcMaskedByte ? bit - CHAR_BIT : bit;
}

// When the packet gets through, if there is room for it to wait.
std::optional<Instant> FaultyLink::schedule_passage(Lane& lane, size_t size) {
    const Effects& effects = lane.effects;
    Instant due = scheduler_.now();
    if (effects.bytes_per_second) {
        if (lane.busy_until > due + kLongestBacklog) {
            return std::nullopt;
        }
        const Duration on_the_wire(size * Duration(1s).count() / *effects.bytes_per_second);
        lane.busy_until = std::max(lane.busy_until, due) + on_the_wire;
        due = lane.busy_until;
    }
    if (effects.delay > Duration::zero()) {
        const Duration spread(random_.below(2 * effects.jitter.count() + 1));
        lane.last_due = std::max(lane.last_due, due + effects.delay - effects.jitter + spread);
        due = lane.last_due;
    }
    if (random_.chance(effects.reorder)) {
        ++reordered_;
        due += kReorderLag;
    }
    return due;
}

void FaultyLink::enqueue(Lane& lane, Instant due, const Envelope& envelope,
                         std::span<const ConstBytes> pieces) {
    if (lane.delayed.size() >= kMaxDelayedPackets) {
        ++dropped_;
        return;
    }
    lane.delayed.push(due, envelope, pieces);
    next_passage_.arm_by(due);
}

void FaultyLink::release(Lane& lane) {
    while (!lane.held.empty()) {
        const QueuedPacket& packet = lane.held.take();
        const ConstBytes bytes = packet.bytes;
        enqueue(lane, scheduler_.now(), packet.envelope, {&bytes, 1});
    }
}

void FaultyLink::deliver(const Envelope& envelope, ConstBytes bytes) {
    // The inner link has checked the ICRC already, so this stands in for that check.
    if (envelope.damaged_bit) {
        ++inbound_icrc_errors_;
    } else if (observer_ != nullptr) {
        observer_->on_packet(envelope.inbound(bytes));
    }
}

// Works out what is in force now, and when that next changes.
void FaultyLink::apply_faults() {
    const Instant now = scheduler_.now();
    std::erase_if(faults_, [&](const ActiveFault& active) {
        return active.fault.duration && active.since + *active.fault.duration <= now;
    });
    in_.effects = out_.effects = Effects{};
    forced_down_ = false;
    next_change_.cancel();

    for (const auto& [fault, since] : faults_) {
        if (fault.direction != FaultDirection::out) {
            in_.effects.add(fault);
        }
        if (fault.direction != FaultDirection::in) {
            out_.effects.add(fault);
        }
        if (fault.duration) {
            next_change_.arm_by(since + *fault.duration);
        }
        forced_down_ |= fault.kind == FaultKind::down;
        if (fault.kind == FaultKind::flap) {
            const Duration half_period = fault.time / 2;
            const int64_t halves_past = (now - since) / half_period;
            forced_down_ |= halves_past % 2 == 0;
            next_change_.arm_by(since + (halves_past + 1) * half_period);
        }
    }
    for (Lane* lane : {&in_, &out_}) {
        lane->busy_until = lane->last_due = now;
        if (!lane->effects.hold) {
            release(*lane);
        }
    }
    plan_next_passage();
    carrier_report_.schedule();
}

void FaultyLink::pass_on_due_packets() {
    const Instant now = scheduler_.now();
    while (!inner_full_ && out_.delayed.has_due(now)) {
        const QueuedPacket& packet = out_.delayed.front();
        const ConstBytes bytes = packet.bytes;
        if (inner_->try_send(packet.envelope.outbound({&bytes, 1}))) {
            out_.delayed.take();
        } else {
            inner_full_ = true;
        }
    }
    while (in_.delayed.has_due(now)) {
        const QueuedPacket& packet = in_.delayed.take();
        deliver(packet.envelope, packet.bytes);
    }
    plan_next_passage();
}

void FaultyLink::plan_next_passage() {
    in_.engaged = !faults_.empty() || !in_.delayed.empty();
    out_.engaged = !faults_.empty() || !out_.delayed.empty();
    next_passage_.cancel();
    if (!in_.delayed.empty()) {
        next_passage_.arm_at(in_.delayed.front().due);
    }
    if (!out_.delayed.empty() && !inner_full_) {
        next_passage_.arm_by(out_.delayed.front().due);
    }
}

void FaultyLink::report_carrier() {
    const bool up = has_carrier();
    if (std::exchange(reported_carrier_, up) != up && observer_ != nullptr) {
        observer_->on_carrier_change(up);
    }
}

}  // namespace twinpath::emu
