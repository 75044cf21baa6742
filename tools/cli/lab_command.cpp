#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <csignal>

#include "tools/cli/attachment.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/target_command.hpp"
#include "tools/host/directories.hpp"

namespace twinpath::cli {
namespace {

constexpr uint16_t kRocePort = 4791;
constexpr int kAddressAttempts = 16;
constexpr Duration kTargetPatience = 5s;

bool is_free(const IpAddress& address) {
    const FileDescriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const SocketAddress local = Endpoint{address, kRocePort}.to_socket_address();
    return bind(probe.get(), local.get(), local.length) == 0;
}

// 127.x.y.11 and .12 to 127.x.y.21 and .22. If none are free, opening them will say why.
std::vector<host::PathSpec> free_loopback_paths() {
    std::vector<host::PathSpec> paths;
    for (int attempt = 0; attempt < kAddressAttempts; ++attempt) {
        const auto network = static_cast<uint32_t>(0x7f800000 | (host::fresh_seed() & 0x3fff00));
        paths.clear();
        for (const uint32_t index : {1U, 2U}) {
            paths.push_back({IpAddress::from_v4(network + 10 + index),
                             {IpAddress::from_v4(network + 20 + index), srp::kDefaultServicePort}});
        }
        if (std::ranges::all_of(paths, [](const host::PathSpec& path) {
                return is_free(path.local) && is_free(path.portal.address);
            })) {
            break;
        }
    }
    return paths;
}

std::vector<std::string> target_command_line(const Arguments& arguments,
                                             const std::vector<host::PathSpec>& paths,
                                             const std::string& control_path) {
    std::vector<std::string> words{
        host::own_program(), "target", "--control=" + control_path,
        "--log-level=" + arguments.value("log-level").value_or("warning")};
    for (const host::PathSpec& path : paths) {
        words.push_back("--listen=" + path.portal.address.to_string());
        words.push_back("--allow=" + path.local.to_string());
    }
    for (const Option& option : lun_options()) {
        for (const std::string& value : arguments.values(option.name)) {
            words.push_back(fmt::format("--{}={}", option.name, value));
        }
    }
    if (!arguments.has("lun")) {
        words.emplace_back("--lun=mem:1G");
    }
    return words;
}

// A target in a process of its own, so that it can be frozen and killed.
class PrivateTarget : Pinned {
public:
    explicit PrivateTarget(EventLoop& loop) : loop_(loop) {}

    ~PrivateTarget() {
        if (process_) {
            process_->send_signal(SIGTERM);
            process_->send_signal(SIGCONT);
            loop_.run_until([this] { return exit_status_.has_value(); }, kTargetPatience);
        }
    }

    // Returns once the target is ready or has ended.
    Result<void> start(std::vector<std::string> command_line, const Foreground& foreground) {
        std::array<int, 2> ends{};
        if (pipe2(ends.data(), O_CLOEXEC) != 0) {
            return system_error(errno, "cannot make a pipe", "raise the limit on open files");
        }
        output_ = FileDescriptor(ends[0]);
        const FileDescriptor write_end(ends[1]);
        // Its own group, so that Ctrl-C leaves it running while the initiator flushes.
        const tools::SpawnOptions spawn{.argv = std::move(command_line),
                                        .stdout_fd = write_end.get(),
                                        .own_process_group = true,
                                        .parent_death_signal = SIGKILL};
        TWINPATH_ASSIGN(process_, tools::ChildProcess::spawn(
                                      loop_, spawn, [this](int status) { exit_status_ = status; }));
        bool is_ready = false;
        const ReadableWatcher watcher(loop_, output_.get(), [&] { is_ready = true; });
        loop_.run_until([&] { return is_ready || exit_status_ || foreground.stop_requested(); });
        return {};
    }

    pid_t pid() const { return process_->pid(); }
    std::optional<int> exit_status() const { return exit_status_; }

private:
    EventLoop& loop_;
    FileDescriptor output_;
    std::optional<int> exit_status_;
    std::unique_ptr<tools::ChildProcess> process_;
};

Result<int> run_lab(const Arguments& arguments) {
    Result<AttachmentOptions> options = AttachmentOptions::read(arguments);
    TWINPATH_TRY(options);
    const auto foreground = Foreground::start(arguments, "lab");
    TWINPATH_TRY(foreground);
    if ((*foreground)->hca_options().provider != host::Provider::emulated) {
        return wrong_usage("lab runs on emulated HCAs; use target and attach for kernel devices");
    }
    const Result<std::string> directory = host::runtime_directory();
    TWINPATH_TRY(directory);
    const std::string socket_stem = fmt::format("{}/lab-{}", *directory, getpid());
    const std::string target_control = socket_stem + ".target";
    options->exports.nbd_socket = options->exports.nbd_socket.value_or(socket_stem + ".nbd");
    options->initiator.paths = free_loopback_paths();

    PrivateTarget target((*foreground)->loop());
    TWINPATH_TRY(target.start(
        target_command_line(arguments, options->initiator.paths, target_control), **foreground));
    if (target.exit_status()) {
        // It has said why.
        return std::clamp(*target.exit_status(), 1, 2);
    }
    options->environment = {"TWINPATH_TARGET_CONTROL=" + target_control,
                            fmt::format("TWINPATH_TARGET_PID={}", target.pid())};
    Result<int> status = run_attachment(**foreground, *std::move(options));
    // A target that was killed has left it behind.
    unlink(target_control.c_str());
    return status;
}

}  // namespace

Command lab_command() {
    return {.name = "lab",
            .summary = "Run a private target, and attach it through two HCAs",
            .usage = "[--lun FILE|mem:SIZE] [--block|--mount DIR] [--run CMD] [OPTION]...",
            .details =
                "The default LUN is mem:1G, and NBD is always exported. CMD gets $TWINPATH_NBD,\n"
                "$TWINPATH_DEVICE, $TWINPATH_MOUNT, $TWINPATH_CONTROL, $TWINPATH_TARGET_CONTROL "
                "and\n$TWINPATH_TARGET_PID.",
            .example = "twinpath lab --run 'twinpath fault hca0 down; twinpath status'",
            .options = lun_options() + export_options() + tuning_options() + connection_options() +
                       Options{control_option()} + Foreground::options(),
            .run = run_lab};
}

}  // namespace twinpath::cli
