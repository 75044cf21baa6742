#include "tools/lab/sim/contest.hpp"

#include "tools/lab/sim/extent_model.hpp"

namespace twinpath::sim {
namespace {

using UsersMark = ContestOptions::UsersMark;

target::ReservationState state_with(UsersMark mark) {
    const target::Registrant user{{1, verbs::Guid{0xb2}}, IpAddress::from_v4(0x0a000064)};
    target::ReservationState state{.was_asked_to_persist = true};
    if (mark != UsersMark::none) {
        state.keys[user] = 0xb2;
    }
    if (mark == UsersMark::reservation) {
        state.type = mpio::Claim::kType;
        state.holder = user;
    }
    return state;
}

}  // namespace

Contest::Contest(Scheduler& scheduler, Random& random, Judge& judge, const ContestOptions& options)
    : store(std::make_shared<SimStore>(scheduler, random.next(), Contender::kDiskSize, 300us)),
      referee(scheduler, judge, options.users_mark == UsersMark::reservation),
      first(scheduler, random, judge, referee, Side::first, options),
      second(scheduler, random, judge, referee, Side::second, options),
      judge_(judge),
      users_mark_(state_with(options.users_mark)) {
    store->keep_reservations_in(std::make_unique<target::ReservationStore>(users_mark_));
    store->observe([this](const target::StoreRequest& request) {
        if (request.operation == target::StoreOperation::write) {
            referee.on_landing(serial_in(request.data));
        }
    });
}

void Contest::check_users_mark() const {
    const target::ReservationState& now = store->reservations().state();
    if (!std::ranges::includes(now.keys, users_mark_.keys) ||
        (users_mark_.type && (now.type != users_mark_.type || now.holder != users_mark_.holder))) {
        judge_.fail(Rule::one_writer, "a user's key or reservation was changed");
    }
}

void Contest::check_only_users_mark() const {
    const target::ReservationState& now = store->reservations().state();
    if (now.keys != users_mark_.keys || now.type != users_mark_.type) {
        judge_.fail(Rule::one_writer, "a key or a reservation is left though no host has a claim");
    }
}

}  // namespace twinpath::sim
