#pragma once

#include "tools/common/signal_watcher.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/options/arguments.hpp"
#include "transport/io/log.hpp"

namespace twinpath::cli {

// What every command that runs HCAs needs: a log, an event loop, and SIGINT, SIGTERM and SIGHUP
// as events of that loop.
class Foreground : Pinned {
public:
    // --provider, --link, --threads, --capture and --log-level
    static Options options();
    static Result<std::unique_ptr<Foreground>> start(const Arguments& arguments,
                                                     std::string_view log_name,
                                                     log::Level default_level = log::Level::info);

    EventLoop& loop() { return *loop_; }
    const host::HcaSetOptions& hca_options() const { return hca_options_; }

    unsigned signals_received() const { return signals_received_; }
    bool stop_requested() const { return signals_received_ > 0; }

private:
    Foreground() = default;
    Result<void> watch_signals();

    host::HcaSetOptions hca_options_;
    std::unique_ptr<EventLoop> loop_;
    std::unique_ptr<tools::SignalWatcher> signals_;
    unsigned signals_received_ = 0;
};

// The values of Foreground::options(), for a program that has a loop of its own.
Result<host::HcaSetOptions> read_hca_options(const Arguments& arguments);
Result<log::Level> read_log_level(const Arguments& arguments, log::Level default_level);

Option control_option();
// Where a serving process listens.
Result<std::string> own_control_path(const Arguments& arguments, std::string_view role);

// Prints a line at once. A reader that has gone away is no reason to stop serving.
void announce(std::FILE* stream, const std::string& line);

}  // namespace twinpath::cli
