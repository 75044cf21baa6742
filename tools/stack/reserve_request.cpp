#include "tools/stack/reserve_request.hpp"

#include "tools/stack/status_json.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

// Hex with or without 0x, as for sg_persist and mpathpersist.
Result<mpio::ReservationKey> parse_key(std::string_view text) {
    const std::string_view digits = text.substr(lower_case(text).starts_with("0x") ? 2 : 0);
    const uint64_t key = parse_digits<uint64_t>(digits, 16).value_or(0);
    if (key == 0) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) + " is not a key; give up to 16 hex digits, not all 0"};
    }
    return mpio::ReservationKey{key};
}

Result<mpio::ReservationType> type_in(std::span<const std::string> words, size_t index) {
    if (index >= words.size()) {
        return mpio::ReservationType::write_exclusive_registrants_only;
    }
    return mpio::parse_reservation_type(words[index]);
}

Result<void> start(mpio::Disk& disk, std::span<const std::string> words,
                   const host::ControlServer::Reply& reply) {
    const auto is = [&](std::string_view action, size_t min_values, size_t max_values) {
        return words.size() > min_values && words.size() <= max_values + 1 && words[0] == action;
    };
    const auto on_done = [reply](const Result<void>& result) { reply(host::silent_reply(result)); };
    mpio::Reservations& reservations = disk.reservations();
    mpio::Claim& claim = disk.claim();
    // A mount's claim makes way for the user's own reservation, and returns when that goes.
    const auto then = [on_done](const std::function<void()>& next) {
        return [=](const Result<void>& result) { result ? next() : on_done(result); };
    };
    const auto then_renew = then([&claim, on_done] { claim.renew(on_done); });
    mpio::ReservationKey key{};
    mpio::ReservationType type = mpio::ReservationType::write_exclusive_registrants_only;
    if (is("status", 0, 0)) {
        reservations.read([&reservations, reply](const Result<mpio::ReservationStatus>& status) {
            reply(status ? Result<std::string>(status_json(*status, reservations.key()))
                         : status.error());
        });
    } else if (is("register", 1, 1)) {
        TWINPATH_ASSIGN(key, parse_key(words[1]));
        claim.check_not_taken(
            then([=, &reservations] { reservations.register_key(key, on_done); }));
    } else if (is("unregister", 0, 0)) {
        reservations.unregister(then_renew);
    } else if (is("acquire", 0, 1)) {
        TWINPATH_ASSIGN(type, type_in(words, 1));
        claim.hand_over(type, then([=, &reservations] { reservations.reserve(type, on_done); }));
    } else if (is("release", 0, 1)) {
        TWINPATH_ASSIGN(type, type_in(words, 1));
        claim.hand_over(type, then([=, &reservations] { reservations.release(type, then_renew); }));
    } else if (is("preempt", 1, 2) || is("preempt-abort", 1, 2)) {
        TWINPATH_ASSIGN(key, parse_key(words[1]));
        TWINPATH_ASSIGN(type, type_in(words, 2));
        reservations.preempt(key, type, words[0] == "preempt-abort", on_done);
    } else if (is("clear", 0, 0)) {
        reservations.clear(then_renew);
    } else {
        return Error{Errc::invalid_argument,
                     "that is not a reservation command; see 'twinpath reserve --help'"};
    }
    return {};
}

}  // namespace

void handle_reserve(mpio::Disk& disk, std::span<const std::string> words,
                    const host::ControlServer::Reply& reply) {
    if (const Result<void> started = start(disk, words, reply); !started) {
        reply(started.error());
    }
}

}  // namespace twinpath::stack
