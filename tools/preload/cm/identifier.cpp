#include "tools/preload/cm/identifier.hpp"

#include "hca_emu/limits.hpp"
#include "tools/preload/verbs/address_handle.hpp"

namespace twinpath::preload {
namespace {

constexpr uint8_t kMtuCodeMask = 0x3f;
constexpr Duration kTimeToStartListening = 100ms;

template <typename T>
Result<T> option_value(ConstBytes bytes) {
    T value{};
    if (bytes.size() != sizeof(value)) {
        return invalid(fmt::format("this option takes {} bytes", sizeof(value)));
    }
    std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
}

Result<rdma_cm_id*> create_id(rdma_event_channel* channel, void* context, rdma_port_space space) {
    Result<Process*> process =
        channel != nullptr ? &Channel::of(channel).process() : Process::current();
    TWINPATH_TRY(process);
    return (*process)->call([&]() -> Result<rdma_cm_id*> {
        const Result<Identifier*> made = Identifier::create(**process, channel, context, space);
        TWINPATH_TRY(made);
        return *made;
    });
}

}  // namespace

Result<Identifier*> Identifier::create(Process& process, rdma_event_channel* events,
                                       void* user_context, rdma_port_space space) {
    if (space != RDMA_PS_TCP && space != RDMA_PS_UDP) {
        return not_supported("port spaces other than TCP and UDP");
    }
    auto* made = new Identifier(process, user_context, space);
    if (const Result<void> moved = made->move_to_channel(events); !moved) {
        delete made;
        return moved.error();
    }
    return made;
}

Identifier::Identifier(Process& process, void* user_context, rdma_port_space space)
    : IdForRsockets{{.context = user_context,
                     .ps = space,
                     .qp_type = space == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD}},
      process_(process),
      place_(CmHost::of(process), *this),
      second_try_(process.shared_loop().loop(), [this] { as_number(send_request()); }) {}

void Identifier::destroy() {
    listeners_.clear();
    handshake_.reset();
    second_try_.cancel();
    for (const std::unique_ptr<CmEvent>& unseen : withdraw_events()) {
        if (unseen->id != this) {
            of(unseen->id).destroy();
        }
    }
    taken_events_.await_acknowledgements(process_);
    delete this;
}

std::deque<std::unique_ptr<CmEvent>> Identifier::withdraw_events() {
    if (!channel_) {
        return {};
    }
    return channel_->events().withdraw_if(
        [this](const std::unique_ptr<CmEvent>& queued) { return queued->recipient() == this; });
}

Result<void> Identifier::move_to_channel(rdma_event_channel* events) {
    Result<std::shared_ptr<Channel>> next =
        events != nullptr ? Channel::of(events).shared_from_this() : Channel::create(process_);
    TWINPATH_TRY(next);
    if (&(*next)->process() != &process_) {
        return invalid("the channel was made before a fork");
    }
    std::deque<std::unique_ptr<CmEvent>> waiting = withdraw_events();
    channel_ = *std::move(next);
    channel = channel_.get();
    synchronous = events == nullptr ? 1 : 0;
    for (std::unique_ptr<CmEvent>& moved : waiting) {
        rdma_cm_id* subject = moved->id;
        channel_->events().push(std::move(moved));
        // The ID of a request that the program has not seen follows its listener.
        if (subject != this) {
            as_number(of(subject).move_to_channel(events));
        }
    }
    return {};
}

void Identifier::post(rdma_cm_event news, ConstBytes private_data, Identifier* listener) {
    news.id = this;
    news.listen_id = listener;
    auto posted =
        std::make_unique<CmEvent>(news, std::vector(private_data.begin(), private_data.end()));
    if (!private_data.empty()) {
        // Those of a datagram lie in the same place.
        posted->param.conn.private_data = posted->private_data.data();
        posted->param.conn.private_data_len = static_cast<uint8_t>(private_data.size());
    }
    (listener != nullptr ? listener : this)->channel_->events().push(std::move(posted));
}

Result<void> Identifier::require(Stage needed, std::string_view otherwise) const {
    return stage_ == needed ? Result<void>() : invalid(std::string(otherwise));
}

uint8_t Identifier::ack_timeout_code() const {
    return ack_timeout_code_.value_or(route.path_rec->packet_life_time + 1);
}

Result<void> Identifier::set_option(int level, int name, ConstBytes value) {
    if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) {
        return set_path(value);
    }
    const bool is_of_id = level == RDMA_OPTION_ID;
    if (is_of_id && name == RDMA_OPTION_ID_ACK_TIMEOUT) {
        const Result<uint8_t> code = option_value<uint8_t>(value);
        TWINPATH_TRY(code);
        TWINPATH_TRY(emu::check_range("the ACK timeout code", *code, 0, emu::kMaxTimerCode));
        ack_timeout_code_ = *code;
        return {};
    }
    if (is_of_id && name == RDMA_OPTION_ID_TOS) {
        const Result<uint8_t> type_of_service = option_value<uint8_t>(value);
        TWINPATH_TRY(type_of_service);
        note_traffic_class(*type_of_service);
        return {};
    }
    if (!is_of_id || (name != RDMA_OPTION_ID_REUSEADDR && name != RDMA_OPTION_ID_AFONLY)) {
        return not_supported("that option");
    }
    const Result<int> is_on = option_value<int>(value);
    TWINPATH_TRY(is_on);
    if (stage_ == Stage::listening) {
        return invalid("the ID listens already");
    }
    if (name == RDMA_OPTION_ID_REUSEADDR) {
        place_.share_port(*is_on != 0);
    } else {
        place_.refuse_ipv4(*is_on != 0);
    }
    return {};
}

// All else of a path follows from the addresses.
Result<void> Identifier::set_path(ConstBytes paths) {
    const Result<ibv_path_data> primary = option_value<ibv_path_data>(paths);
    TWINPATH_TRY(primary);
    const unsigned code = primary->path.mtu & kMtuCodeMask;
    TWINPATH_TRY(emu::check_range("the code of the path's MTU", code, IBV_MTU_256, IBV_MTU_4096));
    return resolve_route(verbs::mtu_of_code(code));
}

Result<void> Identifier::bind(const sockaddr* address) {
    TWINPATH_TRY(require(Stage::idle, "the ID is bound already"));
    const Result<Endpoint> wanted = endpoint_of(address);
    TWINPATH_TRY(wanted);
    TWINPATH_TRY(place_.bind(*wanted));
    stage_ = Stage::bound;
    return {};
}

Result<void> Identifier::resolve_address(const sockaddr* source, const sockaddr* destination) {
    const Result<Endpoint> peer = endpoint_of(destination);
    TWINPATH_TRY(peer);
    if (stage_ == Stage::idle) {
        const sockaddr_storage any{.ss_family = destination->sa_family};
        const bool has_source = source != nullptr && source->sa_family != AF_UNSPEC;
        TWINPATH_TRY(bind(has_source ? source : reinterpret_cast<const sockaddr*>(&any)));
    }
    TWINPATH_TRY(require(Stage::bound, "the ID has an address to go to already, or listens"));
    if (const int error = as_number(place_.aim_at(*peer), "rdma_resolve_addr"); error != 0) {
        post({.event = RDMA_CM_EVENT_ADDR_ERROR, .status = -error});
        return {};
    }
    stage_ = Stage::address_resolved;
    post({.event = RDMA_CM_EVENT_ADDR_RESOLVED});
    return {};
}

Result<void> Identifier::resolve_route(verbs::Mtu largest) {
    TWINPATH_TRY(require(Stage::address_resolved, "resolve the address first, and only once"));
    const Result<verbs::Mtu> mtu = place_.device()->adapter().mtu_to(place_.remote().address);
    TWINPATH_TRY(mtu);
    place_.set_path(std::min(*mtu, largest));
    stage_ = Stage::route_resolved;
    post({.event = RDMA_CM_EVENT_ROUTE_RESOLVED});
    return {};
}

Result<void> Identifier::connect(const rdma_conn_param& own) {
    TWINPATH_TRY(require(Stage::route_resolved, "resolve the route first, and connect only once"));
    const Result<ConstBytes> private_data = private_data_of(own, UINT8_MAX);
    request_data_.assign(private_data->begin(), private_data->end());
    request_ = own;
    request_.private_data = request_data_.data();
    return send_request();
}

// perftest tells its client to connect just before it listens, and counts on a kernel's slowness.
bool Identifier::try_once_more() {
    if (std::exchange(has_tried_again_, true)) {
        return false;
    }
    second_try_.arm_after(kTimeToStartListening);
    return true;
}

Result<void> Identifier::send_request() {
    auto started =
        ps == RDMA_PS_TCP ? request_connection(*this, request_) : request_lookup(*this, request_);
    TWINPATH_TRY(started);
    begin(*std::move(started));
    return {};
}

Result<void> Identifier::listen() {
    if (stage_ == Stage::idle) {
        const sockaddr any{.sa_family = AF_INET};
        TWINPATH_TRY(bind(&any));
    }
    TWINPATH_TRY(require(Stage::bound, "the ID listens already, or has a peer"));
    const auto devices = place_.devices_to_listen_on();
    TWINPATH_TRY(devices);
    for (const CmDevice* device : *devices) {
        listeners_.emplace_back(*this, *device);
    }
    stage_ = Stage::listening;
    return {};
}

void Identifier::begin(std::unique_ptr<Handshake> handshake) {
    handshake_ = std::move(handshake);
    stage_ = Stage::with_peer;
}

Result<Handshake*> Identifier::handshake() const {
    if (!handshake_) {
        return invalid("the ID has no peer; connect it first");
    }
    return handshake_.get();
}

extern "C" {

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
    *id = as_pointer(create_id(channel, context, ps));
    return *id != nullptr ? 0 : -1;
}

int rdma_destroy_id(rdma_cm_id* id) {
    drop_kept_event(id);
    return with_id(id, [](Identifier& own) {
        own.destroy();
        return Result<void>();
    });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
    drop_kept_event(id);
    return with_id(id, [&](Identifier& own) -> Result<void> {
        if (own.is_synchronous() && channel == nullptr) {
            return invalid("the ID is synchronous already");
        }
        own.taken_events().await_acknowledgements(own.process());
        return own.move_to_channel(channel);
    });
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
    const ConstBytes value(static_cast<const std::byte*>(optval), optlen);
    return with_id(id, [&](Identifier& own) { return own.set_option(level, optname, value); });
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
    return with_id(id, [&](Identifier& own) { return own.bind(addr); });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int) {
    const auto resolve = [&](Identifier& own) { return own.resolve_address(src_addr, dst_addr); };
    return with_id(id, resolve) == 0 ? await_if_synchronous(id) : -1;
}

int rdma_resolve_route(rdma_cm_id* id, int) {
    const auto resolve = [](Identifier& own) { return own.resolve_route(); };
    return with_id(id, resolve) == 0 ? await_if_synchronous(id) : -1;
}

int rdma_listen(rdma_cm_id* id, int) {
    return with_id(id, [](Identifier& own) { return own.listen(); });
}

}  // extern "C"
}  // namespace twinpath::preload
