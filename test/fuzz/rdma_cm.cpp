// A peer's CM messages, and a consumer's calls, at the parts of the connection manager that only
// RDMA-CM uses: bare exchanges and the datagram directory.

#include "hca_emu/cm/connection_manager.hpp"
#include "hca_emu/link/sim_link.hpp"
#include "test/fuzz/fuzzer.hpp"
#include "transport/io/sim_scheduler.hpp"

namespace twinpath::fuzz {
namespace {

constexpr uint16_t kCmPort = 7;
const IpAddress kOwnAddress = IpAddress::from_v4(1);
const IpAddress kPeersAddress = IpAddress::from_v4(2);

enum class CmAction : uint8_t { receive, connect, accept, reject, confirm, hang_up, look_up, wait };

struct CmStep {
    CmAction action{};
    Be16 attribute;
    std::array<std::byte, sizeof(verbs::Mad::body)> body{};
};

class CmConsumer final : private emu::cm::BareObserver {
public:
    CmConsumer() {
        manager_.add_listener(
            kCmPort, [this](uint32_t id, const auto&, const auto&) { follow(id).observe(*this); });
        directory_.add_listener(
            kCmPort, [this](const auto& inquiry, const auto&) { directory_.answer(inquiry, {}); });
    }
    virtual ~CmConsumer() = default;

    void take(const CmStep& step) {
        using State = emu::cm::Exchange::State;
        emu::cm::Exchange* exchange = manager_.find(id_);
        const State state = exchange != nullptr ? exchange->state() : State::closed;
        const CmAction action = step.action;
        if (action == CmAction::receive) {
            send_from_peer(step);
        } else if (action == CmAction::connect) {
            follow(manager_.open_exchange(kPeersAddress))
                .connect({}, 1, {.remote = {kPeersAddress, kCmPort}}, *this);
        } else if (action == CmAction::accept && state == State::deciding) {
            exchange->accept(emu::cm::Offer{}, ConstBytes());
        } else if (action == CmAction::reject &&
                   (state == State::deciding || state == State::confirming)) {
            exchange->reject({});
        } else if (action == CmAction::confirm && state == State::confirming) {
            exchange->confirm();
        } else if (action == CmAction::hang_up &&
                   (state == State::replying || state == State::established)) {
            exchange->hang_up();
        } else if (action == CmAction::look_up) {
            directory_.cancel(lookup_);
            lookup_ = directory_.look_up(1, {kPeersAddress, kCmPort}, {}, [](const auto&) {});
        }
        scheduler_.run_for(action == CmAction::wait ? 3s : 1ms);
    }

private:
    std::shared_ptr<verbs::Device> hca_at(const IpAddress& address) {
        return emu::create_hca(scheduler_, *network_.attach(address), {});
    }

    emu::cm::Exchange& follow(uint32_t id) {
        if (emu::cm::Exchange* earlier = manager_.find(std::exchange(id_, id))) {
            earlier->abandon();
        }
        has_ended_ = false;
        return *manager_.find(id);
    }

    // The IDs that it could not guess are filled in.
    void send_from_peer(CmStep step) {
        if (step.attribute.get() == to_underlying(verbs::cm::Attribute::lookup_reply)) {
            store(step.body, 0, Be32(lookup_));
        } else if (step.attribute.get() != to_underlying(verbs::cm::Attribute::lookup_request)) {
            store(step.body, sizeof(Be32), Be32(id_));
        }
        verbs::Mad mad = verbs::cm::make_mad(0, verbs::cm::DisconnectReply{});
        mad.header.attribute = step.attribute;
        mad.body = step.body;
        peer_->send(kOwnAddress, mad);
    }

    void on_news(bool is_last) {
        check(!std::exchange(has_ended_, is_last), "an exchange that has ended says no more");
    }
    void on_reply(ConstBytes) override { on_news(false); }
    void on_established(ConstBytes) override { on_news(false); }
    void on_connect_failed(const verbs::ConnectFailure&) override { on_news(true); }
    void on_disconnected() override { on_news(true); }

    SimScheduler scheduler_;
    emu::SimNetwork network_{scheduler_, 1};
    std::shared_ptr<verbs::Device> own_ = hca_at(kOwnAddress);
    emu::cm::ConnectionManager& manager_ = emu::connection_manager_of(*own_);
    emu::cm::DatagramDirectory& directory_ = manager_.datagram_directory();
    std::unique_ptr<verbs::Context> peers_context_ = *hca_at(kPeersAddress)->open_ca({});
    std::unique_ptr<verbs::ManagementAgent> peer_ =
        *peers_context_->open_management(verbs::ManagementClass::connection_management, nullptr);
    uint32_t id_ = 0;
    uint32_t lookup_ = 0;
    bool has_ended_ = false;
};

void run_rdma_cm(ConstBytes input) {
    CmConsumer consumer;
    Reader reader(input);
    while (const std::optional<CmStep> step = reader.take<CmStep>()) {
        consumer.take(*step);
    }
}

Seeds rdma_cm_seeds() {
    using namespace emu::cm;
    const auto call = [](CmAction action) { return join({bytes_of(CmStep{action})}); };
    const auto from_peer = [](const auto& message) {
        const verbs::Mad mad = make_mad(0, message);
        return join({bytes_of(CmStep{CmAction::receive, mad.header.attribute, mad.body})});
    };
    const Request request =
        make_request({}, {kPeersAddress}, verbs::Mtu::b1024, {.remote = {kOwnAddress, kCmPort}});
    return {join({from_peer(request), call(CmAction::accept), from_peer(ReadyToUse{}),
                  from_peer(DisconnectRequest{})}),
            join({call(CmAction::connect), from_peer(Reply{}), call(CmAction::confirm),
                  call(CmAction::hang_up), from_peer(DisconnectReply{})}),
            join({call(CmAction::look_up), from_peer(LookupReply{}),
                  from_peer(LookupRequest{.service_id = 0x01110000 + kCmPort})})};
}

}  // namespace

std::vector<Fuzzer> rdma_cm_fuzzers() {
    return {{"rdma-cm", run_rdma_cm, rdma_cm_seeds}};
}

}  // namespace twinpath::fuzz
