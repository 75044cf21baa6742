#include "tools/target/host/target_process.hpp"

#include <sys/resource.h>

#include "tools/common/service_manager.hpp"
#include "transport/io/log.hpp"

namespace twinpath::target {
namespace {

// For control clients that are in already when a restart begins. I/O goes on meanwhile.
constexpr Duration kPatienceWithClients = 1s;

// Each LUN takes descriptors, and the usual soft limit is far below the most LUNs.
void allow_all_open_files() {
    if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

// As at a start, one address is enough. Those that the parent has will be free in time.
Result<void> check_addresses(EventLoop& loop, const TargetHostOptions& options) {
    host::HcaSet hcas(loop, {.provider = options.hcas.provider, .link = options.hcas.link});
    std::vector<Error> missing;
    for (const IpAddress& address : options.addresses) {
        const Result<host::HcaSet::Hca> opened = hcas.open(address);
        if (opened) {
            continue;
        }
        if (opened.error().code == Errc::not_found &&
            options.hcas.provider == host::Provider::emulated) {
            missing.push_back(opened.error());
        } else if (opened.error().code != Errc::in_use ||
                   host::holder_of(address, options.hcas).process.value_or(getppid()) !=
                       getppid()) {
            return opened.error();
        }
    }
    return missing.size() == options.addresses.size() ? missing.front() : Result<void>();
}

}  // namespace

Result<std::unique_ptr<TargetProcess>> TargetProcess::start(EventLoop& loop,
                                                            const TargetHostOptions& options,
                                                            const std::string& control_path) {
    allow_all_open_files();
    std::unique_ptr<TargetProcess> process(new TargetProcess(loop));
    TWINPATH_ASSIGN(process->restarts_,
                    host::RestartRequests::create(
                        loop, std::bind_front(&TargetProcess::commit_to_restart, process.get())));
    TWINPATH_ASSIGN(process->control_, host::ControlServer::create(
                                           loop, control_path,
                                           std::bind_front(&TargetProcess::handle, process.get())));
    process->control_path_ = process->control_->path();
    std::optional<Inheritance> inheritance = Inheritance::take();
    process->is_successor_ = inheritance.has_value();
    TWINPATH_ASSIGN(process->host_, TargetHost::create(loop, options, std::move(inheritance)));
    return process;
}

Result<void> TargetProcess::check_succession(const TargetHostOptions& options) {
    const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
    TWINPATH_TRY(loop);
    TWINPATH_TRY(check_addresses(**loop, options));
    return TargetHost::check(options);
}

void TargetProcess::handle(const host::Words& words, const host::ControlServer::Reply& reply) {
    if (words == host::Words{"restart"}) {
        restarts_->request(reply);
    } else if (words == host::Words{"ready"}) {
        const Result<void> outcome = host::outcome_of_restart();
        reply(host::silent_reply(outcome ? host_->outcome_of_take_over() : outcome));
    } else {
        host_->handle(words, reply);
    }
}

Result<void> TargetProcess::commit_to_restart() {
    auto images = host_->hold_images();
    if (!images) {
        return Error{Errc::rejected, "not restarted: " + images.error().message};
    }
    held_images_ = *std::move(images);
    control_->bequeath_listener(bequest_);
    return {};
}

Result<void> TargetProcess::serve_until(const std::function<bool()>& stop_requested) {
    loop_.run_until([&] { return stop_requested() || restarts_->is_committed(); });
    if (restarts_->is_committed()) {
        loop_.run_until([&] { return control_->is_idle(); }, kPatienceWithClients);
    }
    restarts_.reset();
    control_.reset();
    host_->disconnect();
    // Asked after the last pass of the loop, as a successor would never see a signal taken by then.
    return stop_requested() ? stop() : restart();
}

Result<void> TargetProcess::stop() {
    tools::notify_service_manager("STOPPING=1");
    if (!bequest_.descriptors.empty()) {
        unlink(control_path_.c_str());  // the listener was to stay for a successor
    }
    return host_->flush();
}

Error TargetProcess::restart() {
    log::info("restarting with the installed program");
    Inheritance inheritance = host_->bequeath();
    inheritance.images = std::move(held_images_);
    std::move(inheritance).put_into(bequest_);
    // What io_uring still refers to would be closed only some time after the exec.
    host_.reset();
    return host::exec_installed_program(bequest_);
}

}  // namespace twinpath::target
