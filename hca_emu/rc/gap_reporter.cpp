#include "hca_emu/rc/gap_reporter.hpp"

namespace twinpath::emu {

GapReporter::GapReporter(Scheduler& scheduler, Counters& counters, std::function<void()> send_nak)
    : scheduler_(scheduler),
      counters_(counters),
      send_nak_(std::move(send_nak)),
      repeat_(scheduler, [this] { repeat(); }) {}

void GapReporter::on_early(verbs::Psn psn) {
    const bool has_gone_back = psn.ahead_of(std::exchange(latest_, psn)) < 0;
    switch (state_) {
        case State::in_sequence:
            state_ = State::reported;
            ++gaps_;
            repeats_ = 0;
            reported_at_ = scheduler_.now();
            send_nak_();
            await_effect();
            break;
        case State::reported:
            if (has_gone_back) {
                repeat();
            } else {
                await_effect();  // this one was on its way before the NAK
            }
            break;
        case State::not_ready:
            break;
    }
}

void GapReporter::on_not_ready() {
    state_ = State::not_ready;
    repeat_.cancel();
}

void GapReporter::repeat() {
    if (repeats_ < most_repeats_) {
        ++repeats_;
        ++counters_.sequence_naks_repeated;
        send_nak_();
    }
    await_effect();
}

void GapReporter::await_effect() {
    if (repeats_ < most_repeats_) {
        repeat_.arm_after(patience_.get() * (1 << repeats_));
    }
}

void GapReporter::close_gap() {
    repeat_.cancel();
    if (std::exchange(state_, State::in_sequence) != State::reported) {
        return;
    }
    const Duration taken = scheduler_.now() - reported_at_;
    if (repeats_ == 0) {
        patience_.on_round_trip(taken);
    } else {
        patience_.on_ambiguous_round_trip(taken);
    }
}

}  // namespace twinpath::emu
