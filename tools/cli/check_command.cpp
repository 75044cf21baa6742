#include <fmt/core.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "tools/cli/commands.hpp"
#include "tools/host/control.hpp"
#include "tools/host/value_parsers.hpp"
#include "tools/lab/check/verdict.hpp"
#include "tools/lab/experiment.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

constexpr Duration kCheckControlPatience = 10s;
constexpr Duration kSettlePause = 50ms;

volatile std::sig_atomic_t is_check_interrupted = 0;

// The disk to check, and the attach or lab that serves it, if one does.
struct CheckedDisk {
    std::string nbd;
    std::string device;
    std::optional<std::string> control_path;
    bool is_scratch = false;
};

Result<CheckedDisk> ask_for_exports(const Arguments& arguments) {
    const Result<std::string> path =
        arguments.has("control") ? *arguments.value("control") : host::find_control_path();
    TWINPATH_TRY(path);
    const Result<std::string> reply =
        host::send_control_request(*path, {"exports"}, kCheckControlPatience);
    TWINPATH_TRY(reply);
    CheckedDisk disk{.control_path = *path};
    std::istringstream lines(*reply);
    std::string use;
    std::getline(lines, disk.nbd);
    std::getline(lines, disk.device);
    std::getline(lines, use);
    disk.is_scratch = use == "scratch";
    return disk;
}

Result<CheckedDisk> find_disk_to_check(const Arguments& arguments) {
    CheckedDisk disk{arguments.value("nbd").value_or(""), arguments.value("device").value_or("")};
    if (!disk.nbd.empty() && !disk.device.empty()) {
        return wrong_usage("give --nbd or --device, not both");
    }
    Result<CheckedDisk> served = ask_for_exports(arguments);
    if (disk.nbd.empty() && disk.device.empty()) {
        if (!served && !arguments.has("control")) {
            return wrong_usage("say what to check, with --nbd URI or --device DEV (" +
                               served.error().message + ")");
        }
        return served;
    }
    if (arguments.has("control")) {
        TWINPATH_TRY(served);
    }
    const bool is_served =
        served && (disk.nbd.empty() ? disk.device == served->device : disk.nbd == served->nbd);
    if (is_served || arguments.has("control")) {
        disk.control_path = served->control_path;
        disk.is_scratch = is_served && served->is_scratch;
    }
    return disk;
}

Result<uint64_t> parse_check_size(std::string_view text) {
    Result<uint64_t> size = parse_size(text);
    if (size && (*size < 4 * kKiB || *size > lab::CheckOptions::kMaxSize)) {
        return wrong_usage(quoted_text(text) + " will not do; give a size from 4 KiB to " +
                           format_size(lab::CheckOptions::kMaxSize));
    }
    return size;
}

Result<lab::CheckOptions> read_check_options(const Arguments& arguments) {
    lab::CheckOptions options{.seed = lab::pick_seed(), .run = host::fresh_seed() | 1};
    TWINPATH_TRY(arguments.read("seed", emu::parse_seed, options.seed));
    TWINPATH_TRY(arguments.read("size", parse_check_size, options.size));
    TWINPATH_TRY(arguments.read("queue-depth", host::number_in(1, lab::Medium::kMaxDepth),
                                options.queue_depth));
    TWINPATH_TRY(arguments.read("io-timeout", host::duration_from(100ms), options.io_timeout));
    return options;
}

// One line on standard error: rewritten at a terminal, and repeated seldom elsewhere.
class CheckProgress : Pinned {
public:
    CheckProgress(const lab::CheckVerdict& verdict, bool is_quiet)
        : verdict_(verdict), is_quiet_(is_quiet) {}

    ~CheckProgress() {
        if (is_terminal_ && !is_quiet_) {
            std::fputs("\r\033[K", stderr);
        }
    }

    Duration elapsed() const { return std::chrono::steady_clock::now() - start_; }

    void show(std::string_view stage) {
        const Duration now = elapsed();
        const Duration interval = is_terminal_ ? 250ms : (now < 1min ? 1s : 10s);
        if (is_quiet_ || now - shown_at_ < interval) {
            return;
        }
        const lab::CheckResult& result = verdict_.result;
        const auto per_second = static_cast<uint64_t>(
            static_cast<double>(result.bytes - bytes_shown_) / in_seconds(now - shown_at_));
        const std::string line =
            fmt::format("check: {}s, {}: {} requests, {}/s, {}", now / 1s, stage, result.requests(),
                        format_size(per_second), verdict_.problems());
        // The cursor goes back to the start, so that a log line overwrites this one.
        std::fprintf(stderr, is_terminal_ ? "%s\033[K\r" : "%s\n", line.c_str());
        shown_at_ = now;
        bytes_shown_ = result.bytes;
    }

private:
    const lab::CheckVerdict& verdict_;
    bool is_quiet_;
    bool is_terminal_ = isatty(STDERR_FILENO) != 0;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    Duration shown_at_{};
    uint64_t bytes_shown_ = 0;
};

// The first signal cuts the workload short, and leaves a verdict. A second ends the process.
void catch_first_interruption() {
    struct sigaction action{};
    action.sa_handler = [](int) { is_check_interrupted = 1; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, nullptr);
}

// Returns once the scenario has ended, and all that was held has been released.
Result<void> await_settling(const std::string& control_path, CheckProgress& progress) {
    while (is_check_interrupted == 0) {
        const Result<std::string> reply =
            host::send_control_request(control_path, {"settle"}, kCheckControlPatience);
        TWINPATH_TRY(reply);
        if (reply->empty()) {
            break;
        }
        progress.show("waiting for the scenario");
        std::this_thread::sleep_for(kSettlePause);
    }
    return {};
}

Result<int> run_check(const Arguments& arguments) {
    Duration duration = 10s;
    TWINPATH_TRY(arguments.read("duration", host::duration_from(1ms), duration));
    const Result<lab::CheckOptions> options = read_check_options(arguments);
    TWINPATH_TRY(options);
    const Result<CheckedDisk> disk = find_disk_to_check(arguments);
    TWINPATH_TRY(disk);
    if (!disk->is_scratch && !arguments.has("overwrite")) {
        return wrong_usage("the check destroys the data on " +
                           quoted_text(disk->nbd.empty() ? disk->device : disk->nbd) +
                           "; if you mean that, add --overwrite");
    }
    auto medium =
        disk->nbd.empty() ? lab::open_block_device(disk->device) : lab::open_nbd(disk->nbd);
    TWINPATH_TRY(medium);
    const auto created = lab::Checker::create(*std::move(medium), *options);
    TWINPATH_TRY(created);
    lab::Checker& checker = **created;

    lab::CheckVerdict verdict{checker.result(), options->seed, arguments.has("allow-errors")};
    Result<void> settled;
    catch_first_interruption();
    {
        CheckProgress progress(verdict, arguments.has("quiet"));
        const std::string stage = "working for " + format_duration(duration);
        const auto keep_going = [&] {
            const bool has_begun = checker.result().writes + checker.result().io_errors > 0;
            return is_check_interrupted == 0 && (progress.elapsed() < duration || !has_begun);
        };
        checker.exercise(keep_going, [&] { progress.show(stage); });
        if (disk->control_path && !checker.result().abort_reason) {
            settled = await_settling(*disk->control_path, progress);
        }
        checker.read_everything([&] { progress.show("reading everything again"); });
        verdict.elapsed = progress.elapsed();
    }
    fmt::print("{}", arguments.has("json") ? verdict.json() : verdict.text());
    if (disk->control_path && settled) {
        // For the report, which can do without.
        [[maybe_unused]] const Result<std::string> noted = host::send_control_request(
            *disk->control_path,
            {"note", verdict.headline(), verdict.passed() ? "passed" : "failed"},
            kCheckControlPatience);
    }
    if (!settled) {
        return Error{Errc::unreachable,
                     "held traffic was not released: " + settled.error().message};
    }
    return verdict.passed() ? 0 : 1;
}

}  // namespace

Command check_command() {
    return {
        .name = "check",
        .summary = "Run a workload, and say whether the disk kept its data",
        .usage = "[--nbd URI|--device DEV] [--overwrite] [--duration T] [OPTION]...",
        .details =
            "It reads, overwrites, trims and flushes, and names lost, stale, torn and misdirected\n"
            "writes. Without --nbd or --device it takes the disk of the running lab or attach.",
        .example = "twinpath lab --scenario ghost-write --run 'twinpath check --duration 6s'",
        .options = {{"nbd", "URI", "check this NBD export"},
                    {"device", "DEV", "check this block device"},
                    {"overwrite", "", "destroy the data; needed except on a mem: LUN of lab"},
                    {"duration", "T", "how long to work before reading everything again (10s)"},
                    {"size", "SIZE", "how much of the disk to use, from its start (32M)"},
                    {"queue-depth", "N", "requests in flight (32)"},
                    {"seed", "N", "for the workload"},
                    {"allow-errors", "", "pass despite I/O errors, if the data is right"},
                    {"io-timeout", "T", "fail if one request takes longer (90s)"},
                    {"json", "", "print the verdict as JSON"},
                    {"quiet", "", "show no progress"},
                    {"control", "SOCKET", "the lab or attach that serves the disk"}},
        .run = run_check};
}

}  // namespace twinpath::cli
