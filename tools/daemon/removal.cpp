#include "tools/daemon/removal.hpp"

#include "transport/io/log.hpp"

namespace twinpath::daemon {
namespace {

constexpr Duration kRemovalPollInterval = 2ms;

}  // namespace

Removal::Part::Part(Scheduler& scheduler, Item its_item, bool disk_stays)
    : item(its_item),
      wind_down(scheduler,
                {.disk = item.disk,
                 .kernel_disk = item.exported != nullptr ? item.exported->kernel_disk() : nullptr,
                 .disk_stays = disk_stays}) {}

bool Removal::Part::encloses(const Part& other) const {
    return item.exported != nullptr && other.item.exported != nullptr &&
           item.exported->spec().encloses(other.item.exported->spec());
}

Removal::Removal(EventLoop& loop, const std::vector<Item>& items, bool force, bool disks_stay,
                 Completion on_done)
    : stage_(force ? Stage::forcing : Stage::checking),
      on_done_(std::move(on_done)),
      timer_(loop, [this] { advance(); }) {
    for (const Item& item : items) {
        parts_.emplace_back(loop, item, disks_stay);
    }
    timer_.arm_after(0s);
}

void Removal::hurry(const std::string& reason) {
    for (Part& part : parts_) {
        part.wind_down.hurry(reason);
    }
}

bool Removal::includes(const Export& exported) const {
    return std::ranges::any_of(parts_,
                               [&](const Part& part) { return part.item.exported == &exported; });
}

std::vector<Removal::Item> Removal::removed() const {
    std::vector<Item> items;
    for (const Part& part : parts_) {
        if (part.is_removed) {
            items.push_back(part.item);
        }
    }
    return items;
}

void Removal::advance() {
    for (Part& part : parts_) {
        if (!part.has_begun && may_begin(part)) {
            begin(part);
        }
        if (part.has_begun && !part.has_ended) {
            if (const std::optional<Result<void>>& outcome = part.wind_down.poll()) {
                take_outcome(part, *outcome);
            }
        }
    }
    if (!std::ranges::all_of(parts_, &Part::has_ended)) {
        return timer_.arm_after(kRemovalPollInterval);
    }
    if (stage_ == Stage::writing_out) {
        return enter(outcome_ ? Stage::releasing : Stage::resuming);
    }
    if (stage_ == Stage::checking && outcome_) {
        return enter(Stage::writing_out);
    }
    const Completion on_done = std::move(on_done_);
    on_done(Result<void>(outcome_));
}

bool Removal::may_begin(const Part& part) const {
    if (part.item.exported == nullptr || stage_ == Stage::checking || stage_ == Stage::releasing) {
        return true;
    }
    return std::ranges::all_of(parts_, [&](const Part& other) {
        return other.has_ended ||
               !(stage_ == Stage::resuming ? other.encloses(part) : part.encloses(other));
    });
}

void Removal::begin(Part& part) {
    part.has_begun = true;
    switch (stage_) {
        case Stage::checking:
            return part.wind_down.check();
        case Stage::writing_out:
            return outcome_ ? part.wind_down.write_out() : void();
        case Stage::resuming:
            return part.wind_down.resume();
        case Stage::releasing:
            return part.wind_down.release();
        case Stage::forcing:
            return part.wind_down.release_by_force();
    }
}

void Removal::take_outcome(Part& part, const Result<void>& outcome) {
    const bool is_refusal = !outcome && outcome.error().code == Errc::in_use;
    const bool removes = stage_ == Stage::releasing || stage_ == Stage::forcing;
    part.has_ended = true;
    part.is_removed = removes && !is_refusal;
    if (outcome) {
        return;
    }
    if (!removes) {
        hurry(outcome.error().message);
    }
    if (outcome_) {
        outcome_ = outcome;
    } else if (removes) {
        // The caller must hear of a refusal, since that disk is still in service.
        const Result<void> other = is_refusal ? std::exchange(outcome_, outcome) : outcome;
        log::write(log::Level::error, other.error().message);
    }
}

void Removal::enter(Stage stage) {
    stage_ = stage;
    for (Part& part : parts_) {
        part.has_begun = part.has_ended = false;
    }
    timer_.arm_after(0s);
}

}  // namespace twinpath::daemon
