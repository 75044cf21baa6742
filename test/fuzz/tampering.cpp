// A real host and a real target go through discovery, login, a scan, I/O, a reservation and a
// reconnection, while the input edits the packets between them. So each parser is reached in the
// states that it really has, with the right keys and sequence numbers around the damage.

#include <list>

#include "hca_emu/wire/packet.hpp"
#include "test/fuzz/fuzzer.hpp"
#include "tools/lab/sim/world.hpp"

namespace twinpath::fuzz {
namespace {

enum class Layer {
    transport,   // the headers of reliable-connection packets
    management,  // the datagrams of discovery and of the connection manager, with the SRP login
    session,     // SRP messages and SCSI data
};

// An input is a byte of these, and then edits.
enum class Variation : uint8_t {
    no_fencing = 1,
    indirect = 2,
    credits_by_request = 4,
    async_events = 8,
    near_wrap = 16,
};

struct Edit {
    enum class Action : uint8_t { set, flip, add, resize, drop, send_both, count };

    uint8_t packets_spared = 0;  // since the last edit; 0 edits the same packet again
    Action action = Action::set;
    uint8_t offset = 0;
    uint8_t length = 0;
    std::array<uint8_t, 4> bytes{};
};

class Tamperer {
public:
    Tamperer(Layer layer, Reader edits)
        : layer_(layer), edits_(edits), next_(edits_.take<Edit>()) {}

    bool send(emu::Link& link, const emu::OutboundPacket& original) {
        if (!next_) {
            return link.try_send(original);
        }
        Buffer bytes(original.size());
        sim::gather(original, bytes);
        const std::optional<size_t> start = start_of_layer(bytes);
        if (!start || ++seen_ < next_->packets_spared) {
            return link.try_send(original);
        }
        seen_ = 0;
        do {
            if (apply(*next_, bytes, *start)) {
                link.try_send(original);
            }
            next_ = edits_.take<Edit>();
        } while (next_ && next_->packets_spared == 0);
        const ConstBytes edited = bytes;
        return edited.empty() || link.try_send({original.destination, {&edited, 1}});
    }

private:
    std::optional<size_t> start_of_layer(ConstBytes bytes) const {
        emu::wire::Packet packet;
        check(emu::wire::parse(bytes, packet) == emu::wire::Defect::none,
              "an HCA sends valid packets");
        const bool is_datagram = packet.operation == emu::wire::Operation::datagram;
        if (is_datagram != (layer_ == Layer::management)) {
            return std::nullopt;
        }
        if (layer_ == Layer::transport) {
            return 0;
        }
        return packet.payload.empty() ? std::nullopt
                                      : std::optional(packet.payload.data() - bytes.data());
    }

    // Returns whether the original is to be sent as well.
    static bool apply(const Edit& edit, Buffer& packet, size_t start) {
        using Action = Edit::Action;
        const auto action =
            static_cast<Action>(to_underlying(edit.action) % to_underlying(Action::count));
        if (action == Action::resize || action == Action::drop) {
            packet.resize(action == Action::drop ? 0 : start + size_t{edit.offset} * 4);
            return false;
        }
        for (size_t i = 0; i <= edit.length % edit.bytes.size() && start < packet.size(); ++i) {
            std::byte& byte = packet[start + (edit.offset + i) % (packet.size() - start)];
            const auto old = static_cast<uint8_t>(byte);
            const uint8_t given = edit.bytes[i];
            byte = static_cast<std::byte>(action == Action::set   ? given
                                          : action == Action::add ? old + given
                                                                  : old ^ given);
        }
        return action == Action::send_both;
    }

    Layer layer_;
    Reader edits_;
    std::optional<Edit> next_;
    size_t seen_ = 0;
};

// Its buffer is freed on completion, so that the address sanitizer sees any later use.
struct StoryRequest final : mpio::Request {
    void on_complete(mpio::IoStatus outcome) override {
        check(!std::exchange(status, outcome), "a request completes once");
        data = Buffer();
    }

    Buffer data;
    std::optional<mpio::IoStatus> status;
};

class Story {
public:
    Story(Layer layer, Flags<Variation> variations, Reader edits) : tamperer_(layer, edits) {
        world_.link_options.mtu = verbs::Mtu::b1024;
        world_.link_options.send_queue_packets = SIZE_MAX;
        if (variations.has(Variation::near_wrap)) {
            world_.first_psn = verbs::Psn() - 20;
        }
        world_.tap = std::bind_front(&Tamperer::send, &tamperer_);
        target_.options = {.guid = verbs::Guid{0x7000},
                           .limits = {.request_limit = 4, .max_transfer = 8 * kKiB},
                           .buffer_memory = 256 * kKiB,
                           .fencing = !variations.has(Variation::no_fencing),
                           .credits_only_by_request = variations.has(Variation::credits_by_request),
                           .announce_by_async_event = variations.has(Variation::async_events)};
        target_.ports = world_.make_hcas(1, 100);
        target_.start(world_.scheduler, world_.events);
        sim::unwrap(target_.service->add_lun(0, sim::unwrap(target::open_memory_store(kSize, 1))));

        mpio::Options options{.stall_timeout = 10ms, .packet_lifetime = 1ms};
        options.session.command_timeout = 500ms;
        options.session.max_segment = variations.has(Variation::indirect) ? 1000 : 0;
        options.session.channel.queue_depth = 4;
        options.session.channel.max_iu = srp::kImmediateOffset + 512;
        host_ = world_.make_host(world_.make_hcas(1, 1), options, nullptr);
        host_->plug_in(0, target_.ports);
    }

    // Returns whether all went well.
    bool tell() {
        const bool went_well = await([this] { return !host_->multipath->disks().empty(); }) &&
                               use_disk() && reserve() && reconnect();
        const std::array devices{host_->hcas[0].device, target_.ports[0].device};
        host_.reset();
        world_.scheduler.run_for(1ms);
        target_.service.reset();
        check(std::ranges::all_of(requests_,
                                  [](const auto& request) { return request.status.has_value(); }),
              "every request completes");
        for (const auto& device : devices) {
            check(device->usage() == verbs::DeviceUsage{}, "no object is left on an HCA");
        }
        return went_well && std::ranges::all_of(requests_, [](const auto& request) {
                   return request.status == mpio::IoStatus::ok;
               });
    }

private:
    static constexpr uint64_t kSize = 64 * kKiB;

    // Time jumps between the rounds, so that long timeouts run out at little cost.
    bool await(const std::function<bool()>& done) {
        while (!world_.scheduler.run_until(done, 15ms)) {
            if (rounds_left_-- == 0) {
                return false;
            }
            world_.scheduler.stall_for(500ms);
        }
        return true;
    }

    void submit(mpio::Operation operation, uint64_t length) {
        StoryRequest& request = requests_.emplace_back();
        request.operation = operation;
        request.length = length;
        request.data.resize(length);
        request.buffer = request.data.data();
        host_->disk().submit(request);
    }

    bool finish_requests() {
        return await([this] { return host_->disk().requests_in_flight() == 0; });
    }

    bool use_disk() {
        submit(mpio::Operation::write, 512);
        submit(mpio::Operation::write, 4 * kKiB);
        submit(mpio::Operation::read, 4 * kKiB);
        submit(mpio::Operation::trim, 4 * kKiB);
        submit(mpio::Operation::write_zeroes, 4 * kKiB);
        submit(mpio::Operation::flush, 0);
        return finish_requests();
    }

    bool reserve() {
        mpio::Reservations& reservations = host_->disk().reservations();
        reservations.register_key(mpio::ReservationKey{1}, [](const auto&) {});
        reservations.read([this](const auto&) { has_read_keys_ = true; });
        return await([this] { return has_read_keys_; });
    }

    bool reconnect() {
        sim::unwrap(target_.service->resize_lun(0, 2 * kSize));
        target_.fault("hold-write");
        submit(mpio::Operation::write, 512);
        world_.scheduler.run_for(1ms);
        target_.fault("logout");
        return finish_requests();
    }

    Tamperer tamperer_;
    sim::World world_{1};
    std::list<StoryRequest> requests_;
    unsigned rounds_left_ = 8;
    bool has_read_keys_ = false;
    sim::SimTarget target_;
    std::unique_ptr<sim::SimHost> host_;
};

bool tell_story(Layer layer, ConstBytes input) {
    Reader reader(input);
    const uint8_t bits = reader.take<uint8_t>().value_or(0);
    return Story(layer, static_cast<Variation>(bits), reader).tell();
}

template <Layer Edited>
void run_story(ConstBytes input) {
    tell_story(Edited, input);
}

// Edits that change nothing yet, spread over the story.
template <Layer Edited>
Seeds story_seeds() {
    constexpr uint8_t kSeeds = 16;
    constexpr uint8_t kStride = Edited == Layer::management ? 1 : 6;
    Seeds seeds;
    for (uint8_t index = 0; index < kSeeds; ++index) {
        const auto variations = static_cast<uint8_t>(2 * index + index % 2);
        const Edit edit{.packets_spared = static_cast<uint8_t>(1 + index * kStride),
                        .action = Edit::Action::flip};
        seeds.push_back(join({bytes_of(variations), bytes_of(edit)}));
        check(tell_story(Edited, seeds.back()), "the story ends well if nothing is changed");
    }
    return seeds;
}

}  // namespace

std::vector<Fuzzer> tampering_fuzzers() {
    return {{"rc", run_story<Layer::transport>, story_seeds<Layer::transport>},
            {"mad", run_story<Layer::management>, story_seeds<Layer::management>},
            {"session", run_story<Layer::session>, story_seeds<Layer::session>}};
}

}  // namespace twinpath::fuzz
