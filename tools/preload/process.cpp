#include "tools/preload/process.hpp"

#include <netinet/in.h>

#include "tools/host/lending.hpp"
#include "tools/host/settings.hpp"
#include "transport/io/files.hpp"
#include "transport/io/log.hpp"

namespace twinpath::preload {
namespace {

constexpr Duration kPatienceAtExit = 500ms;

std::mutex start_mutex;
Process* own_process = nullptr;

std::string_view variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

// Straight to the descriptor, since the program owns stdio and may have a spdlog of its own.
void start_log() {
    const auto* name =
        std::ranges::find(log::kLevelNames, variable(host::lending::kLogLevelVariable));
    const log::Level lowest = name == log::kLevelNames.end()
                                  ? log::Level::warning
                                  : static_cast<log::Level>(name - log::kLevelNames.begin());
    log::redirect([lowest](log::Level level, std::string_view message) {
        if (level >= lowest) {
            write_all(STDERR_FILENO, text_bytes(fmt::format("twinpath: {}\n", message)));
        }
    });
}

std::vector<IpAddress> read_environment() {
    start_log();
    const std::string_view list = variable(host::lending::kAddressesVariable);
    std::vector<IpAddress> addresses;
    for (const std::string_view text : host::split_at_commas(list)) {
        const Result<IpAddress> address = IpAddress::parse(text);
        if (!address) {
            log::error("{} names no HCAs; start this program with 'twinpath exec'",
                       host::lending::kAddressesVariable);
            return {};
        }
        addresses.push_back(*address);
    }
    return addresses;
}

}  // namespace

std::span<const IpAddress> hca_addresses() {
    static const auto* addresses = new std::vector(read_environment());
    return *addresses;
}

bool is_localhost(const IpAddress& address) {
    return address == IpAddress::from_v4(INADDR_LOOPBACK) ||
           address == IpAddress{std::to_array(in6addr_loopback.s6_addr)};
}

Result<Process*> Process::current() {
    static std::once_flag hooks;
    std::call_once(hooks, [] {
        pthread_atfork([] { start_mutex.lock(); }, [] { start_mutex.unlock(); },
                       after_fork_in_child);
    });
    const std::scoped_lock lock(start_mutex);
    if (own_process == nullptr) {
        const Result<SharedLoop*> shared_loop = SharedLoop::start();
        TWINPATH_TRY(shared_loop);
        own_process = new Process(**shared_loop);
    }
    return own_process;
}

Process::Process(SharedLoop& shared_loop)
    : shared_loop_(shared_loop), adapters_(hca_addresses().size()) {}

Result<std::shared_ptr<Adapter>> Process::adapter(size_t index) {
    std::shared_ptr<Adapter> adapter = adapters_[index].lock();
    if (!adapter) {
        TWINPATH_ASSIGN(adapter, Adapter::open(shared_loop_.loop(), index, hca_addresses()[index]));
        adapters_[index] = adapter;
    }
    return adapter;
}

Error Process::inherited_error() {
    return {Errc::permission_denied,
            "the object was made before a fork, and only the parent can use it"};
}

void Process::after_fork_in_child() {
    start_mutex.unlock();
    Process* parents = std::exchange(own_process, nullptr);
    if (parents == nullptr) {
        return;
    }
    parents->is_inherited_ = true;
    for (const std::weak_ptr<Adapter>& slot : parents->adapters_) {
        if (const std::shared_ptr<Adapter> adapter = slot.lock()) {
            adapter->let_go_in_child();
        }
    }
}

void Process::at_exit() {
    Process* process = own_process;
    if (process == nullptr || !process->shared_loop_.becomes_free_within(kPatienceAtExit)) {
        return;
    }
    const SharedLoop::Turn turn(process->shared_loop_, Purpose::other);
    for (const std::weak_ptr<Adapter>& slot : process->adapters_) {
        if (const std::shared_ptr<Adapter> adapter = slot.lock()) {
            adapter->say_goodbye();
        }
    }
}

}  // namespace twinpath::preload
