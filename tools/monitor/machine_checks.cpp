#include "tools/monitor/machine_checks.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "tools/common/child_process.hpp"
#include "tools/monitor/json_view.hpp"
#include "tools/monitor/lines.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/io_backend.hpp"

namespace twinpath::monitor {
namespace {

// What an emulated HCA asks for.
constexpr int kWantedSocketBuffer = 4 * kMiB;

// Both in the order of the enumerators.
constexpr std::array kHealthNames{"ok", "skipped", "warning", "failed"};
constexpr std::array kHealthTones{Tone::good, Tone::faint, Tone::warning, Tone::bad};

Finding check_io_uring() {
    const Result<std::unique_ptr<IoBackend>> backend = IoBackend::open();
    if (!backend) {
        return Finding::of("io_uring", Health::failure, backend.error());
    }
    if ((*backend)->why_not_io_uring() == IoBackend::kAskedForEpoll) {
        return {"io_uring", Health::skipped, (*backend)->why_not_io_uring()};
    }
    if ((*backend)->kind() == IoBackendKind::epoll) {
        return {"io_uring", Health::warning,
                "epoll runs in its place: " + (*backend)->why_not_io_uring(),
                "all but ublk works. io_uring needs Linux 6.1 or later with the sysctl "
                "kernel.io_uring_disabled at 0, and a container must allow its system calls"};
    }
    utsname system{};
    uname(&system);
    return {"io_uring", Health::ok, fmt::format("in use, on Linux {}", printable(system.release))};
}

Finding check_fuse2fs() {
    const Result<std::string> program = tools::find_program("fuse2fs", "/usr/sbin:/sbin");
    if (program) {
        return {"fuse2fs", Health::ok, printable(*program)};
    }
    return {"fuse2fs", Health::warning, "it is not installed",
            "install the package fuse2fs. Without it, a mount needs root and a block device"};
}

Finding check_device(const std::string& name, const std::string& path, const std::string& module,
                     const std::string& if_missing) {
    const FileDescriptor device(open(path.c_str(), O_RDWR | O_CLOEXEC));
    const int cause = errno;
    if (device) {
        return {name, Health::ok, path + " can be opened"};
    }
    const bool is_forbidden = cause == EACCES || cause == EPERM;
    const std::string step =
        is_forbidden ? "run as root, and let a container use the device"
                     : fmt::format("run 'modprobe {}', and give a container the device", module);
    return Finding::of(name, Health::warning,
                       system_error(cause, "cannot open " + path, step + ". " + if_missing));
}

Finding check_fuse() {
    if (geteuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
        return {"FUSE", Health::warning,
                "no-new-privileges is set, under which fusermount3 cannot work",
                "drop that setting, or run under 'unshare -rm'. Until then there is only NBD"};
    }
    return check_device("FUSE", "/dev/fuse", "fuse", "Without it or ublk there is only NBD");
}

uint64_t granted_buffer(int option) {
    const FileDescriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    int size = kWantedSocketBuffer;
    socklen_t length = sizeof(size);
    if (setsockopt(probe.get(), SOL_SOCKET, option, &size, length) != 0 ||
        getsockopt(probe.get(), SOL_SOCKET, option, &size, &length) != 0) {
        return 0;
    }
    return size / 2;  // the kernel doubles it, for its own overhead
}

Finding check_socket_buffers() {
    const uint64_t receive = granted_buffer(SO_RCVBUF);
    const uint64_t send = granted_buffer(SO_SNDBUF);
    const std::string detail =
        fmt::format("{} to receive, {} to send", format_size(receive), format_size(send));
    if (std::min(receive, send) >= kWantedSocketBuffer) {
        return {"socket buffers", Health::ok, detail};
    }
    return {"socket buffers", Health::warning, detail + ", which slows large transfers",
            fmt::format("run 'sysctl -w net.core.rmem_max={0} net.core.wmem_max={0}' on the host",
                        kWantedSocketBuffer)};
}

}  // namespace

Finding Finding::of(std::string check, Health health, const Error& error) {
    constexpr std::string_view kSeparator = "; ";
    const size_t split = error.message.find(kSeparator);
    return {std::move(check), health, printable(error.message.substr(0, split)),
            split == std::string::npos
                ? ""
                : printable(error.message.substr(split + kSeparator.size()))};
}

std::vector<Finding> check_machine() {
    return {check_io_uring(),
            check_device("ublk", "/dev/ublk-control", "ublk_drv",
                         "Without it, block devices use FUSE and loop"),
            check_fuse(),
            check_device("loop devices", "/dev/loop-control", "loop",
                         "Without it or ublk there is no block device"),
            check_fuse2fs(),
            check_socket_buffers()};
}

std::string findings_text(const std::vector<Finding>& findings, bool in_colour) {
    std::string text;
    for (const Finding& finding : findings) {
        const size_t index = to_underlying(finding.health);
        const Line verdict{fmt::format("{:<9}", kHealthNames.at(index)), kHealthTones.at(index)};
        text += fmt::format("{}{}: {}\n", verdict.shown(in_colour), finding.check, finding.detail);
        if (!finding.advice.empty()) {
            text += fmt::format("{:9}-> {}\n", "", finding.advice);
        }
    }
    return text;
}

std::string findings_json(const std::vector<Finding>& findings) {
    Json checks = Json::array();
    for (const Finding& finding : findings) {
        checks.push_back({{"check", finding.check},
                          {"result", kHealthNames.at(to_underlying(finding.health))},
                          {"detail", finding.detail},
                          {"advice", finding.advice}});
    }
    return Json{{"checks", checks}}.dump(2) + "\n";
}

}  // namespace twinpath::monitor
