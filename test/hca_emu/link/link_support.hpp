#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hca_emu/link/link.hpp"
#include "test/support/network.hpp"
#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::test {

// A packet that starts with its number.
Buffer numbered_packet(uint32_t number, size_t size);

// The numbers from `first` up to, and not including, `end`.
std::vector<uint32_t> sequence(uint32_t first, uint32_t end);

bool send(emu::Link& link, const IpAddress& to, ConstBytes packet);
uint64_t counter(const emu::Link& link, std::string_view name);

// These two share no code with the product.
uint32_t crc32_bit_by_bit(uint32_t so_far, ConstBytes bytes);
// Whether a whole IP packet ends in the ICRC that its own headers call for.
bool has_valid_icrc(ConstBytes ip_packet);

// What a shell command prints, or nothing if it fails.
std::optional<std::string> output_of(const std::string& command);

// Notes all that a link reports.
class Recorder final : public emu::LinkObserver {
public:
    struct Arrival {
        IpAddress source;
        Buffer bytes;
        emu::Integrity integrity;
        Instant time;
        bool met_congestion;
    };

    explicit Recorder(Scheduler& scheduler) : scheduler_(scheduler) {}

    void on_packet(const emu::InboundPacket& packet) override;
    void on_writable() override { ++writable_calls; }
    void on_carrier_change(bool up) override { carrier_changes.push_back(up); }

    std::vector<uint32_t> numbers() const;

    std::vector<Arrival> arrivals;
    int writable_calls = 0;
    std::vector<bool> carrier_changes;

private:
    Scheduler& scheduler_;
};

// For links that run on a real event loop.
struct LinkFixture : testing::Test {
    bool wait_until(const std::function<bool()>& done) { return loop->run_until(done, 20s); }

    bool wait_for(const Recorder& recorder, size_t packets) {
        return wait_until([&] { return recorder.arrivals.size() >= packets; });
    }

    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
    Recorder at_a{*loop};
    Recorder at_b{*loop};
};

}  // namespace twinpath::test
