#include "tools/preload/verbs/context.hpp"

#include <fcntl.h>

#include "hca_emu/identity.hpp"
#include "tools/preload/verbs/completion_queue.hpp"
#include "tools/preload/verbs/queue_pair.hpp"

namespace twinpath::preload {
namespace {

struct ListedDevice : ibv_device {
    // Vendors' libraries look here to see whether a device is theirs.
    std::array<void*, 16> no_provider{};
    size_t index = 0;
};

// They outlive every list, and a fork.
std::span<ListedDevice> listed_devices() {
    static auto* devices = [] {
        auto* made = new std::vector<ListedDevice>(hca_addresses().size());
        for (size_t index = 0; ListedDevice & device : *made) {
            const std::string name = host::HcaSet::name_of(index);
            device.index = index++;
            device.node_type = IBV_NODE_CA;
            device.transport_type = IBV_TRANSPORT_IB;
            name.copy(device.name, sizeof(device.name) - 1);
            name.copy(device.dev_name, sizeof(device.dev_name) - 1);
            ("/sys/class/infiniband/" + name).copy(device.ibdev_path, IBV_SYSFS_PATH_MAX - 1);
        }
        return made;
    }();
    return *devices;
}

size_t index_of(const ibv_device* device) {
    return static_cast<const ListedDevice*>(device)->index;
}

ibv_event_type event_type_of(verbs::EventKind kind) {
    switch (kind) {
        case verbs::EventKind::port_active:
            return IBV_EVENT_PORT_ACTIVE;
        case verbs::EventKind::port_down:
            return IBV_EVENT_PORT_ERR;
        case verbs::EventKind::device_removed:
            return IBV_EVENT_DEVICE_FATAL;
        case verbs::EventKind::qp_access_error:
            return IBV_EVENT_QP_ACCESS_ERR;
        case verbs::EventKind::qp_request_error:
            return IBV_EVENT_QP_REQ_ERR;
        case verbs::EventKind::cq_overrun:
            return IBV_EVENT_CQ_ERR;
        case verbs::EventKind::srq_limit_reached:
            return IBV_EVENT_SRQ_LIMIT_REACHED;
        case verbs::EventKind::qp_last_receive:
            return IBV_EVENT_QP_LAST_WQE_REACHED;
        case verbs::EventKind::dma_fault:
        case verbs::EventKind::qp_fatal:
            break;
    }
    return IBV_EVENT_QP_FATAL;
}

Object* source_of(const ibv_async_event& event) {
    switch (event.event_type) {
        case IBV_EVENT_CQ_ERR:
            return &CompletionQueue::of(event.element.cq);
        case IBV_EVENT_SRQ_LIMIT_REACHED:
            return &SharedReceiveQueue::of(event.element.srq);
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
        case IBV_EVENT_QP_LAST_WQE_REACHED:
            return &QueuePair::of(event.element.qp);
        default:
            return nullptr;
    }
}

Result<ibv_context*> open_device(size_t index) {
    Process* process = nullptr;
    TWINPATH_ASSIGN(process, Process::current());
    const Result<Context*> context = process->call([&] { return Context::open(*process, index); });
    if (!context) {
        log::error("{}", context.error().message);
        return context.error();
    }
    return &(*context)->context;
}

}  // namespace

Object::Object(Context& owner) : owner_(owner) {
    owner.objects_.push_back(*this);
}

Object::~Object() {
    owner_.async_events_.withdraw_if([this](const auto& event) { return event.source == this; });
}

Result<void> Object::destroy() {
    return process().call([this]() -> Result<void> {
        if (is_in_use()) {
            return Error{Errc::in_use, "other objects still use it; destroy them first"};
        }
        taken_events_.await_acknowledgements(process());
        delete this;
        return {};
    });
}

Result<Context*> Context::open(Process& process, size_t index) {
    Result<std::shared_ptr<Adapter>> adapter = process.adapter(index);
    TWINPATH_TRY(adapter);
    Result<EventTokens> tokens = EventTokens::create();
    TWINPATH_TRY(tokens);
    auto opened = std::unique_ptr<Context>(new Context(process, *adapter, *std::move(tokens)));
    opened->context.device = &listed_devices()[index];
    TWINPATH_ASSIGN(opened->engine_,
                    (*adapter)->device().um_open_ca(
                        {.on_event = std::bind_front(&Context::on_engine_event, opened.get())}));
    return opened.release();
}

Context::Context(Process& process, std::shared_ptr<Adapter> adapter, EventTokens tokens)
    : verbs_context{},
      process_(process),
      adapter_(std::move(adapter)),
      no_commands_(::open("/dev/null", O_RDONLY | O_CLOEXEC)),
      async_events_(std::move(tokens)) {
    sz = sizeof(verbs_context);
    context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
    context.cmd_fd = no_commands_.get();
    context.async_fd = async_events_.descriptor();
    context.num_comp_vectors = 1;
    for (const auto offer : {offer_queries, offer_windows, offer_completion_queues,
                             offer_queue_pairs, offer_posting}) {
        offer(*this);
    }
}

Context::~Context() {
    while (!objects_.empty()) {
        delete &objects_.back();
    }
}

Result<void> Context::close() {
    return process_.call([this]() -> Result<void> {
        if (is_kept_open_) {
            return invalid("the context belongs to RDMA-CM, which keeps it open");
        }
        delete this;
        return {};
    });
}

Result<void> Context::check_owns(const ibv_context* owner, std::string_view what) const {
    if (owner != &context) {
        return invalid(fmt::format("the {} belongs to another context", what));
    }
    return {};
}

void Context::on_engine_event(const verbs::AsyncEvent& event) {
    AsyncEvent queued{{.event_type = event_type_of(event.kind)},
                      static_cast<Object*>(event.object_context)};
    if (queued.source != nullptr) {
        queued.source->on_async_event(queued.event);
    } else {
        queued.event.element.port_num = kOnlyPort;
    }
    async_events_.push(queued);
}

int Context::take_async_event(ibv_async_event& event) {
    return async_events_.take(process_, [&](const AsyncEvent& taken) {
        event = taken.event;
        if (taken.source != nullptr) {
            taken.source->taken_events().add();
        }
    });
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
    const std::span<ListedDevice> devices = listed_devices();
    auto** list = new ibv_device* [devices.size() + 1] {};
    std::ranges::transform(devices, list, [](ListedDevice& device) { return &device; });
    if (num_devices != nullptr) {
        *num_devices = static_cast<int>(devices.size());
    }
    return list;
}

void ibv_free_device_list(ibv_device** list) {
    delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) {
    return device->name;
}

int ibv_get_device_index(ibv_device* device) {
    return static_cast<int>(index_of(device));
}

__be64 ibv_get_device_guid(ibv_device* device) {
    return htobe64(to_underlying(emu::guid_for(hca_addresses()[index_of(device)])));
}

ibv_context* ibv_open_device(ibv_device* device) {
    return as_pointer(open_device(index_of(device)));
}

int ibv_close_device(ibv_context* context) {
    return as_minus_one(Context::of(context).close());
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    return Context::of(context).take_async_event(*event);
}

void ibv_ack_async_event(ibv_async_event* event) {
    if (Object* source = source_of(*event)) {
        source->taken_events().acknowledge(source->process(), 1);
    }
}

// The HCA reaches memory by its virtual address, so copying on write does it no harm.
int ibv_fork_init() {
    return 0;
}

ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_UNNEEDED;
}

}  // extern "C"
}  // namespace twinpath::preload
