#pragma once

#include <deque>
#include <optional>
#include <string>

#include "hca_emu/link/roce_socket.hpp"
#include "hca_emu/wire/icrc.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::emu {

// NAT rewrites fields that the ICRC covers, so all that a sender behind it notices is silence.
// A link that gets a management datagram with a bad ICRC therefore tells the sender which addresses
// it saw, and the sender compares them with those that it used. Anybody could forge such a notice,
// so it changes nothing but the words of an error.
class NatWitness {
public:
    NatWitness(const Scheduler& clock, const RoceSocket& socket) : clock_(clock), socket_(socket) {}

    // Both are for a datagram that has failed its ICRC check. This returns false if it is no
    // notice.
    bool take_notice(const Datagram& datagram, ConstBytes payload);
    void notify_sender(const Datagram& datagram, ConstBytes payload);

    // The cause and the next step, if NAT is known or likely to lie on the way.
    std::optional<std::string> explain_silence_of(const IpAddress& peer) const;

private:
    struct Sighting {
        IpAddress peer;
        Datagram as_seen;
        Instant at;
    };

    const Scheduler& clock_;
    const RoceSocket& socket_;
    Instant second_began_;
    unsigned notices_this_second_ = 0;
    std::deque<Sighting> sightings_;  // the latest first
};

}  // namespace twinpath::emu
