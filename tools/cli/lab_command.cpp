#include <fmt/core.h>
#include <sys/socket.h>

#include "hca_emu/wire/ip_headers.hpp"
#include "tools/cli/attachment.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/target_command.hpp"
#include "tools/host/directories.hpp"
#include "tools/lab/scenario_files.hpp"
#include "tools/options/initiator_options.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::cli {
namespace {

constexpr int kAddressAttempts = 16;

bool is_free(const IpAddress& address) {
    const FileDescriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const SocketAddress local = Endpoint{address, emu::kRoceUdpPort}.to_socket_address();
    return bind(probe.get(), local.get(), local.length) == 0;
}

// 127.x.y.11 and .12 to 127.x.y.21 and .22. If none are free, opening them will say why.
std::vector<stack::PathSpec> free_loopback_paths() {
    std::vector<stack::PathSpec> paths;
    for (int attempt = 0; attempt < kAddressAttempts; ++attempt) {
        const auto network = static_cast<uint32_t>(0x7f800000 | (host::fresh_seed() & 0x3fff00));
        paths.clear();
        for (const uint32_t index : {1U, 2U}) {
            paths.push_back({IpAddress::from_v4(network + 10 + index),
                             {IpAddress::from_v4(network + 20 + index), srp::kDefaultServicePort}});
        }
        if (std::ranges::all_of(paths, [](const stack::PathSpec& path) {
                return is_free(path.local) && is_free(path.portal.address);
            })) {
            break;
        }
    }
    return paths;
}

// The LUNs of the private target.
struct LabLuns {
    // With `must_last`, memory is held by this process, so that a restart finds the same disk.
    static Result<LabLuns> read(const Arguments& arguments, bool must_last) {
        LabLuns luns{.specs = arguments.has("lun") ? arguments.values("lun")
                                                   : std::vector<std::string>{"mem:1G"}};
        std::vector<target::LunSpec> parsed;
        for (const std::string& text : luns.specs) {
            const Result<target::LunSpec> lun = target::LunSpec::parse(text, {});
            if (!lun) {
                return wrong_usage("--lun: " + lun.error().message);
            }
            parsed.push_back(*lun);
        }
        if (const Result<void> numbered = target::number_luns(parsed); !numbered) {
            return wrong_usage(numbered.error().message);
        }
        for (size_t place = 0; place < parsed.size(); ++place) {
            std::string& text = luns.specs[place];
            const target::LunSpec& lun = parsed[place];
            if (lun.file) {
                luns.files.push_back(*lun.file);
                continue;
            }
            luns.in_memory.insert(*lun.number);
            if (must_last) {
                Result<lab::LastingMemory> memory = lab::LastingMemory::allocate(*lun.size);
                TWINPATH_TRY(memory);
                text.replace(0, text.find(','), memory->path());
                luns.lasting.push_back(*std::move(memory));
            }
        }
        return luns;
    }

    std::vector<std::string> missing_files() const {
        std::vector<std::string> missing;
        std::ranges::copy_if(files, std::back_inserter(missing), [](const std::string& file) {
            return access(file.c_str(), F_OK) != 0;
        });
        return missing;
    }

    bool survive_restart() const { return lasting.size() == in_memory.size(); }

    std::vector<std::string> specs;
    std::vector<std::string> files;
    std::set<uint32_t> in_memory;
    std::vector<lab::LastingMemory> lasting;
};

std::vector<std::string> target_command_line(const Arguments& arguments,
                                             const AttachmentOptions& options, const LabLuns& luns,
                                             const lab::ScratchDirectory& scratch) {
    std::vector<std::string> words{
        host::own_program(), "target", "--control=" + *options.experiment.target.control_path,
        "--scratch-dir=" + scratch.path(),
        "--log-level=" + arguments.value("log-level").value_or("warning")};
    for (const stack::PathSpec& path : options.daemon.initiator.paths) {
        words.push_back("--listen=" + path.portal.address.to_string());
        words.push_back("--allow=" + path.local.to_string());
    }
    for (const std::string& lun : luns.specs) {
        words.push_back("--lun=" + lun);
    }
    for (const char* name : {"size", "block-size", "link", "dscp"}) {
        if (const std::optional<std::string> value = arguments.value(name)) {
            words.push_back(fmt::format("--{}={}", name, *value));
        }
    }
    if (arguments.has("read-only")) {
        words.emplace_back("--read-only");
    }
    return words;
}

Result<int> list_scenarios() {
    for (const lab::ShippedScenario& shipped : lab::shipped_scenarios()) {
        const Result<lab::Scenario> scenario = lab::parse_scenario(shipped.text, shipped.name);
        TWINPATH_TRY(scenario);
        fmt::print("{:<16}{}\n", shipped.name, scenario->title);
    }
    return 0;
}

Result<int> show_scenario(const std::string& name) {
    const auto all = lab::shipped_scenarios();
    const auto shipped = std::ranges::find(all, lower_case(name), &lab::ShippedScenario::name);
    if (shipped == all.end()) {
        return wrong_usage("no scenario is named " + quoted_text(name) + "; see --list-scenarios");
    }
    fmt::print("{}", shipped->text);
    return 0;
}

Result<int> run_lab(const Arguments& arguments) {
    if (arguments.has("list-scenarios")) {
        return list_scenarios();
    }
    if (const std::optional<std::string> name = arguments.value("show-scenario")) {
        return show_scenario(*name);
    }
    Result<AttachmentOptions> options = AttachmentOptions::read(arguments);
    TWINPATH_TRY(options);
    const auto foreground = Foreground::start(arguments, "lab");
    TWINPATH_TRY(foreground);
    if ((*foreground)->hca_options().provider != host::Provider::emulated) {
        return wrong_usage("lab runs on emulated HCAs; use target and attach for kernel devices");
    }
    const std::optional<lab::Scenario>& scenario = options->experiment.scenario;
    const Result<LabLuns> luns =
        LabLuns::read(arguments, scenario && scenario->can_end_target_process());
    TWINPATH_TRY(luns);
    const Result<std::string> directory = host::runtime_directory();
    TWINPATH_TRY(directory);
    const std::string socket_stem = fmt::format("{}/lab-{}", *directory, getpid());
    const std::string target_control = socket_stem + ".target";
    options->daemon.nbd_socket = options->daemon.nbd_socket.value_or(socket_stem + ".nbd");
    options->daemon.initiator.paths = free_loopback_paths();
    options->daemon.is_transient = true;
    options->scratch_luns = luns->in_memory;
    options->experiment.target.control_path = target_control;
    const size_t paths = options->daemon.initiator.paths.size();
    TWINPATH_TRY(fit_scenario(*options, {.hcas = paths,
                                         .has_target_control = true,
                                         .has_target_process = true,
                                         .target_luns = luns->specs.size(),
                                         .target_ports = paths}));

    const auto scratch = lab::ScratchDirectory::create(*directory);
    TWINPATH_TRY(scratch);
    lab::PrivateTarget target((*foreground)->loop(),
                              target_command_line(arguments, *options, *luns, **scratch),
                              luns->survive_restart());
    // The target's own log shows only warnings.
    const std::vector<std::string> missing = luns->missing_files();
    TWINPATH_TRY(target.start([&] { return (*foreground)->stop_requested(); }));
    if (target.exit_status()) {
        // It has said why.
        return std::clamp(*target.exit_status(), 1, 2);
    }
    for (const std::string& file : missing) {
        log::info("created {}, a blank image", quoted_text(file));
    }
    options->experiment.target.process = &target;
    options->environment = {"TWINPATH_TARGET_CONTROL=" + target_control,
                            fmt::format("TWINPATH_TARGET_PID={}", target.pid())};
    Result<int> status = run_attachment(**foreground, *std::move(options));
    // A target that was killed has left it behind.
    unlink(target_control.c_str());
    return status;
}

}  // namespace

Command lab_command() {
    const Options own{{"list-scenarios", "", "list the shipped scenarios"},
                      {"show-scenario", "NAME", "print one of them, to start your own from"},
                      control_option()};
    return {
        .name = "lab",
        .summary = "Run a private target, and attach it through two HCAs",
        .usage =
            "[--lun FILE|mem:SIZE] [--scenario FILE|NAME] [--block|--mount DIR] [--run CMD] "
            "[OPTION]...",
        .details =
            "The default LUN is mem:1G, and NBD is always exported. CMD gets $TWINPATH_NBD,\n"
            "$TWINPATH_DEVICE, $TWINPATH_MOUNT, $TWINPATH_CONTROL, $TWINPATH_TARGET_CONTROL "
            "and\n$TWINPATH_TARGET_PID.",
        .example = "twinpath lab --scenario cable-pull --report run.html --run 'twinpath check'",
        .options = lun_options() + export_options() + tuning_options() + connection_options() +
                   experiment_options() + own + Foreground::options(),
        .run = run_lab};
}

}  // namespace twinpath::cli
