#include "tools/options/foreground.hpp"

#include <csignal>

#include "tools/host/control.hpp"
#include "tools/host/directories.hpp"
#include "tools/options/initiator_options.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::cli {
namespace {

bool is_ignored(int signal) {
    struct sigaction action{};
    return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

Options Foreground::options() {
    return stack::options_of(stack::OptionGroup::hcas) + stack::options_of(stack::OptionGroup::log);
}

Result<std::unique_ptr<Foreground>> Foreground::start(const Arguments& arguments,
                                                      std::string_view log_name,
                                                      log::Level default_level) {
    std::unique_ptr<Foreground> foreground(new Foreground);
    const Result<log::Level> level = read_log_level(arguments, default_level);
    TWINPATH_TRY(level);
    TWINPATH_ASSIGN(foreground->hca_options_, read_hca_options(arguments));
    log::configure(log_name, *level);
    TWINPATH_ASSIGN(foreground->loop_, EventLoop::create());
    TWINPATH_TRY(foreground->watch_signals());
    return foreground;
}

Result<void> Foreground::watch_signals() {
    std::vector stops{SIGINT, SIGTERM};
    // A blocked signal is delivered even if it is ignored, which would undo nohup.
    if (!is_ignored(SIGHUP)) {
        stops.push_back(SIGHUP);
    }
    TWINPATH_ASSIGN(signals_,
                    tools::SignalWatcher::create(*loop_, stops, [this] { ++signals_received_; }));
    return {};
}

Result<host::HcaSetOptions> read_hca_options(const Arguments& arguments) {
    const auto settings = read_settings(arguments, stack::options_of(stack::OptionGroup::hcas));
    TWINPATH_TRY(settings);
    return settings->initiator.hcas;
}

Result<log::Level> read_log_level(const Arguments& arguments, log::Level default_level) {
    stack::Settings settings{.log_level = default_level};
    TWINPATH_TRY(settings.read(arguments.values_of(stack::options_of(stack::OptionGroup::log))));
    return settings.log_level;
}

Option control_option() {
    return {"control", "SOCKET", "the control socket"};
}

Result<std::string> own_control_path(const Arguments& arguments, std::string_view role) {
    if (const std::optional<std::string> given = arguments.value("control")) {
        return *given;
    }
    return host::default_control_path(role);
}

void announce(std::FILE* stream, const std::string& line) {
    std::fprintf(stream, "%s\n", printable(line).c_str());
    std::fflush(stream);
}

}  // namespace twinpath::cli
