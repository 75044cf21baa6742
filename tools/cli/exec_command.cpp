#include <fcntl.h>
#include <fmt/format.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "tools/cli/attachment_options.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/report_guard.hpp"
#include "tools/common/child_process.hpp"
#include "tools/exec/supervisor.hpp"
#include "tools/host/directories.hpp"
#include "tools/host/value_parsers.hpp"
#include "tools/options/foreground.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

constexpr size_t kMaxExecAddresses = 32;
constexpr const char* kPreloadName = "libtwinpath-preload.so";

// The library beside this program in a build tree, or where it is installed.
class PreloadLibrary {
public:
    static Result<PreloadLibrary> find() {
        const std::filesystem::path own = std::filesystem::path(host::own_program()).parent_path();
        const auto installed = (own / TWINPATH_PRELOAD_DIRECTORY / kPreloadName).lexically_normal();
        for (const std::string path : {own / kPreloadName, installed}) {
            if (FileDescriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)}) {
                return PreloadLibrary(path, std::move(file));
            }
        }
        return Error{Errc::not_found,
                     quoted_text(installed.string()) +
                         " is missing; install Twinpath again, or build all of it"};
    }

    // After those that the user has asked for, since a sanitizer's must come first.
    std::string variable() const {
        const char* earlier = std::getenv("LD_PRELOAD");
        // The loader splits the list at both, and knows no quoting.
        const bool is_plain = path_.find_first_of(" :") == std::string::npos;
        return fmt::format("LD_PRELOAD={}{}{}", earlier != nullptr ? earlier : "",
                           earlier != nullptr ? ":" : "",
                           is_plain ? path_ : fmt::format("/proc/{}/fd/{}", getpid(), file_.get()));
    }

private:
    PreloadLibrary(std::string path, FileDescriptor file)
        : path_(std::move(path)), file_(std::move(file)) {}

    std::string path_;
    FileDescriptor file_;
};

// Passes on the signals that were meant for the program. Those of a terminal reach it directly.
class SignalRelay : Pinned {
public:
    SignalRelay(EventLoop& loop, const std::unique_ptr<tools::ChildProcess>& program)
        : program_(program),
          queue_(block_and_queue()),
          watcher_(loop, queue_.get(), [this] { relay(); }) {}

    unsigned count() const { return count_; }
    bool has_seen_interrupt() const { return has_seen_interrupt_; }

private:
    static FileDescriptor block_and_queue() {
        sigset_t relayed;
        sigemptyset(&relayed);
        for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
            sigaddset(&relayed, signal);
        }
        pthread_sigmask(SIG_BLOCK, &relayed, nullptr);
        return FileDescriptor(signalfd(-1, &relayed, SFD_CLOEXEC | SFD_NONBLOCK));
    }

    void relay() {
        for (signalfd_siginfo signal{}; read(queue_.get(), &signal, sizeof(signal)) > 0; ++count_) {
            has_seen_interrupt_ |= signal.ssi_signo == SIGINT;
            if (signal.ssi_code != SI_KERNEL || signal.ssi_signo == SIGHUP) {
                program_->send_signal(static_cast<int>(signal.ssi_signo));
            }
        }
    }

    const std::unique_ptr<tools::ChildProcess>& program_;
    FileDescriptor queue_;
    ReadableWatcher watcher_;
    unsigned count_ = 0;
    bool has_seen_interrupt_ = false;
};

Result<exec::SupervisorOptions> read_exec_options(const Arguments& arguments) {
    if (arguments.words().empty()) {
        return wrong_usage("name a program, as in 'twinpath exec -- ibv_devinfo'");
    }
    exec::SupervisorOptions options{
        .capture_file = arguments.value("capture"),
        .command = fmt::format("{}", fmt::join(arguments.words(), " "))};
    std::vector<IpAddress>& addresses = options.addresses;
    TWINPATH_TRY(arguments.for_each("address", IpAddress::parse, [&](const IpAddress& address) {
        addresses.push_back(address);
    }));
    if (std::set(addresses.begin(), addresses.end()).size() < addresses.size() ||
        addresses.size() > kMaxExecAddresses) {
        return wrong_usage(
            fmt::format("give each --address once, and at most {}", kMaxExecAddresses));
    }
    TWINPATH_TRY(arguments.read("dscp", host::number_in(0, verbs::kMaxDscp), options.dscp));
    TWINPATH_ASSIGN(options.control_path, own_control_path(arguments, "exec"));
    options.control_path = host::absolute_path(options.control_path);
    TWINPATH_ASSIGN(options.experiment, read_experiment_options(arguments));
    if (std::optional<lab::Scenario>& scenario = options.experiment.scenario) {
        TWINPATH_TRY(exec::fit_to_program(*scenario, std::max<size_t>(addresses.size(), 1)));
    }
    return options;
}

std::string addresses_variable(const exec::Supervisor& supervisor) {
    std::vector<std::string> texts;
    std::ranges::transform(supervisor.addresses(), std::back_inserter(texts),
                           &IpAddress::to_string);
    return fmt::format("{}={}", host::lending::kAddressesVariable, fmt::join(texts, ","));
}

// A program built with GCC's AddressSanitizer refuses to start after any preloaded library.
std::string sanitizer_variable() {
    const char* own = std::getenv("ASAN_OPTIONS");
    return fmt::format("ASAN_OPTIONS=verify_asan_link_order=0:{}", own != nullptr ? own : "");
}

// As a shell would have, had it run the program itself.
void tell_of_crash(int status) {
    for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
        if (status == tools::kKilledBySignal + signal) {
            log::error("the program has ended with status {}: {}", status, sigdescr_np(signal));
        }
    }
}

// A shell goes on with its script unless the command dies of the interrupt.
void die_of_interrupt() {
    log::flush();
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
    std::raise(SIGINT);
}

Result<int> run_exec(const Arguments& arguments, bool& was_interrupted) {
    const Result<exec::SupervisorOptions> options = read_exec_options(arguments);
    TWINPATH_TRY(options);
    const Result<log::Level> level = read_log_level(arguments, log::Level::warning);
    TWINPATH_TRY(level);
    const Result<PreloadLibrary> library = PreloadLibrary::find();
    TWINPATH_TRY(library);
    const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
    TWINPATH_TRY(loop);
    std::unique_ptr<tools::ChildProcess> program;
    const SignalRelay signals(**loop, program);
    log::configure("exec", *level);
    const auto supervisor = exec::Supervisor::start(**loop, *options);
    TWINPATH_TRY(supervisor);

    const tools::SpawnOptions spawn{
        .argv = arguments.words(),
        .environment = {library->variable(), addresses_variable(**supervisor), sanitizer_variable(),
                        fmt::format("{}={}", host::lending::kLogLevelVariable,
                                    log::name_of(*level)),
                        "TWINPATH_CONTROL=" + options->control_path},
        .parent_death_signal = SIGKILL};
    std::optional<int> status;
    TWINPATH_ASSIGN(program,
                    tools::ChildProcess::spawn(**loop, spawn, [&](int ended) { status = ended; }));
    (*supervisor)->serve_until([&] { return status.has_value(); });
    tell_of_crash(*status);
    was_interrupted = signals.has_seen_interrupt() && *status == tools::kKilledBySignal + SIGINT;

    const auto is_cancelled = [&, before = signals.count()] { return signals.count() > before; };
    const std::optional<lab::Report> report = (*supervisor)->conclude(*status, is_cancelled);
    if (!report) {
        return *status;
    }
    TWINPATH_TRY(publish(*report, options->experiment.reports, stderr));
    return *status != 0 || report->passed() ? *status : 1;
}

}  // namespace

Command exec_command() {
    const Options own{
        {"address", "IP...", "one HCA for each (default: the first free one from 127.0.0.1)"},
        {"capture", "FILE", "write all packets to a pcap file"},
        {"dscp", "N", "the DSCP of RoCE packets (0)"},
        {"log-level", "LEVEL", "warning by default; debug also says why a call was refused"},
        control_option()};
    return {.name = "exec",
            .summary = "Run an unmodified RDMA program on emulated HCAs",
            .usage = "[--address IP]... [OPTION]... -- PROGRAM [ARGUMENT]...",
            .details =
                "PROGRAM finds the devices hca0, hca1 and so on through libibverbs and "
                "librdmacm. GID index 0 of\neach is its address. It gets $TWINPATH_CONTROL, "
                "and its exit status is passed on.",
            .example = "twinpath exec --address 127.0.0.2 -- ibv_devinfo",
            .options = own + experiment_options(),
            .takes_words = true,
            .run = [](const Arguments& arguments) {
                bool was_interrupted = false;
                Result<int> status = run_guarding_reports(
                    arguments, [&] { return run_exec(arguments, was_interrupted); });
                if (status && was_interrupted) {
                    die_of_interrupt();
                }
                return status;
            }};
}

}  // namespace twinpath::cli
