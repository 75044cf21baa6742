#include "tools/host/reexec.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::host {
namespace {

constexpr std::string_view kValuePrefix = "TWINPATH_INHERITED_VALUE_";
constexpr std::string_view kDescriptorPrefix = "TWINPATH_INHERITED_FD_";
constexpr const char* kEarlierOptions = "earlier_options";
constexpr const char* kOptionsInForce = "options_in_force";
constexpr const char* kRunningProgram = "/proc/self/exe";
// How a program tells a check that it knows what to do with a bequest.
constexpr std::string_view kGreeting = "# takes over, version 1\n";
constexpr Duration kCheckPatience = 20s;

struct Invocation {
    std::string program;
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    Bequest inherited;
    bool is_check = false;
    std::optional<std::string> exec_failure;
    std::string options_in_use;
    std::optional<Bequest> for_fall_back;
    FileDescriptor options_in_force;  // after a fall-back
};

Invocation invocation;

// Links stay unresolved, as an upgrade may point them elsewhere.
std::string path_started_by() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const std::string path = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
    std::error_code ignored;
    return path.starts_with("/proc/") || path.starts_with("/dev/fd/")
               ? std::filesystem::read_symlink(kRunningProgram, ignored)
               : std::filesystem::absolute(path, ignored);
}

// False if the variable is no part of a bequest.
bool inherit(const std::string& variable) {
    const std::string name = variable.substr(0, variable.find('='));
    const std::string value = variable.substr(std::min(name.size() + 1, variable.size()));
    if (name.starts_with(kValuePrefix)) {
        invocation.inherited.values[name.substr(kValuePrefix.size())] = value;
    } else if (name.starts_with(kDescriptorPrefix)) {
        const int fd = static_cast<int>(parse_digits<uint32_t>(value).value_or(UINT32_MAX));
        if (fcntl(fd, F_SETFD, FD_CLOEXEC) == 0) {
            invocation.inherited.descriptors[name.substr(kDescriptorPrefix.size())] =
                FileDescriptor(fd);
        }
    } else {
        return false;
    }
    unsetenv(name.c_str());
    return true;
}

std::string value_variable(std::string_view name, std::string_view value) {
    return fmt::format("{}{}={}", kValuePrefix, name, value);
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (std::string& text : strings) {
        pointers.push_back(text.data());
    }
    pointers.push_back(nullptr);
    return pointers;
}

Error exec(const std::string& program, std::vector<std::string> environment) {
    log::flush();
    std::fflush(nullptr);
    int on_parents_death = 0;
    prctl(PR_GET_PDEATHSIG, &on_parents_death);
    int cause = 0;
    // From another thread, since ublk hands a device over only once its serving thread has ended.
    std::thread([&] {
        prctl(PR_SET_PDEATHSIG, on_parents_death);
        execve(program.c_str(), pointers_to(invocation.argv).data(),
               pointers_to(environment).data());
        cause = errno;
    }).join();
    return system_error(cause, "cannot run " + quoted_text(program), "install it again");
}

std::string start_of(const FileDescriptor& file) {
    std::string text(2 * kKiB, '\0');
    text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
    return text;
}

Error refusal(const std::string& reason) {
    return {Errc::rejected, "not restarted: " + reason};
}

}  // namespace

void remember_invocation(int argc, char** argv) {
    invocation.argv.assign(argv, argv + argc);
    for (char** entry = environ; *entry != nullptr; ++entry) {
        invocation.environment.emplace_back(*entry);
    }
    std::erase_if(invocation.environment, inherit);
    if (invocation.inherited.descriptors.contains(kEarlierOptions)) {
        Bequest& copy = invocation.for_fall_back.emplace();
        copy.values = invocation.inherited.values;
        for (const auto& [name, descriptor] : invocation.inherited.descriptors) {
            copy.descriptors[name == kEarlierOptions ? kOptionsInForce : name] =
                FileDescriptor(fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0));
        }
        invocation.inherited.descriptors.erase(kEarlierOptions);
    }
    invocation.options_in_force = take_inherited_descriptor(kOptionsInForce);
    invocation.program = take_inherited_value("program").value_or(path_started_by());
    invocation.exec_failure = take_inherited_value("exec_failure");
    invocation.is_check = take_inherited_value("check").has_value();
    if (invocation.is_check) {
        fmt::print("{}", kGreeting);
    }
}

std::string command_line() {
    return fmt::format("{}", fmt::join(invocation.argv.begin() + 1, invocation.argv.end(), "\n"));
}

void note_options_in_use(std::string configuration) {
    invocation.options_in_use = std::move(configuration);
}

void bequeath_options_in_use(Bequest& bequest) {
    FileDescriptor file(memfd_create("options", MFD_CLOEXEC));
    if (file && write_all(file.get(), text_bytes(invocation.options_in_use))) {
        bequest.descriptors[kEarlierOptions] = std::move(file);
    }
}

std::vector<std::string> arguments_in_force() {
    if (invocation.options_in_force) {
        return {invocation.argv.at(1),
                fmt::format("--config=/proc/self/fd/{}", invocation.options_in_force.get())};
    }
    return {invocation.argv.begin() + 1, invocation.argv.end()};
}

bool can_fall_back() {
    return invocation.for_fall_back.has_value();
}

void give_up_fall_back() {
    invocation.for_fall_back.reset();
}

void fall_back(const Error& reason) {
    if (invocation.for_fall_back) {
        log::error("going on with the earlier configuration: {}", reason.message);
        invocation.for_fall_back->values["exec_failure"] =
            "the earlier configuration goes on: " + reason.message;
        exec_installed_program(*invocation.for_fall_back);
    }
}

bool is_program_check() {
    return invocation.is_check;
}

std::optional<std::string> take_inherited_value(const std::string& name) {
    auto entry = invocation.inherited.values.extract(name);
    return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

FileDescriptor take_inherited_descriptor(const std::string& name) {
    auto entry = invocation.inherited.descriptors.extract(name);
    return entry ? std::move(entry.mapped()) : FileDescriptor();
}

Result<void> outcome_of_restart() {
    if (invocation.exec_failure) {
        return Error{Errc::rejected, *invocation.exec_failure};
    }
    return {};
}

Result<std::unique_ptr<ProgramCheck>> ProgramCheck::start(EventLoop& loop, Handler on_done) {
    assert(invocation.argv.size() >= 2);
    std::unique_ptr<ProgramCheck> check(new ProgramCheck(loop, std::move(on_done)));
    const FileDescriptor no_input(open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!no_input || !check->output_ || !check->errors_) {
        return refusal("no file can be opened; raise the limit on open files");
    }
    tools::SpawnOptions options{.argv = invocation.argv,
                                .environment = {value_variable("check", "1")},
                                .stdin_fd = no_input.get(),
                                .stdout_fd = check->output_.get(),
                                .stderr_fd = check->errors_.get(),
                                .own_process_group = true,
                                .parent_death_signal = SIGKILL};
    options.argv.front() = invocation.program;
    options.argv.insert(options.argv.begin() + 2, "--print-config");
    auto child = tools::ChildProcess::spawn(
        loop, options, [self = check.get()](int status) { self->finish(self->judge(status)); });
    if (!child) {
        return refusal(child.error().message);
    }
    check->child_ = *std::move(child);
    check->deadline_.arm_after(kCheckPatience);
    return check;
}

ProgramCheck::ProgramCheck(EventLoop& loop, Handler on_done)
    : on_done_(std::move(on_done)),
      output_(memfd_create("check-output", MFD_CLOEXEC)),
      errors_(memfd_create("check-errors", MFD_CLOEXEC)),
      // It is reaped when it ends: to wait for one that is stuck in the kernel would stop the loop.
      deadline_(loop, [this] { child_->send_signal(SIGKILL); }) {}

Result<void> ProgramCheck::judge(int status) const {
    const std::string program = quoted_text(invocation.program);
    if (!deadline_.armed()) {
        return refusal(fmt::format("{} has not checked its options in {}; try it by hand", program,
                                   format_duration(kCheckPatience)));
    }
    if (status != 0) {
        std::string said = start_of(errors_);
        said.erase(said.find_last_not_of('\n') + 1);
        if (constexpr std::string_view kOwnName = "twinpath: "; said.starts_with(kOwnName)) {
            said.erase(0, kOwnName.size());
        }
        return refusal(
            said.empty() ? fmt::format("{} ends with status {}; install it again", program, status)
                         : fmt::format("{} would not start: {}", program, said));
    }
    if (!start_of(output_).starts_with(kGreeting)) {
        return refusal(program +
                       " cannot take over from this version; stop this one, and start it");
    }
    return {};
}

void ProgramCheck::finish(const Result<void>& verdict) {
    deadline_.cancel();
    const Handler handler = std::move(on_done_);
    handler(verdict);
}

Error exec_installed_program(const Bequest& bequest) {
    std::vector<std::string> environment = invocation.environment;
    for (const auto& [name, value] : bequest.values) {
        environment.push_back(value_variable(name, value));
    }
    for (const auto& [name, descriptor] : bequest.descriptors) {
        fcntl(descriptor.get(), F_SETFD, 0);
        environment.push_back(fmt::format("{}{}={}", kDescriptorPrefix, name, descriptor.get()));
    }
    const Error failure = exec(invocation.program, environment);
    // Service has stopped by now, and only a program that starts can take up the bequest.
    log::error("going on with the earlier program: {}", failure.message);
    environment.push_back(value_variable("program", invocation.program));
    environment.push_back(
        value_variable("exec_failure", "the earlier program goes on: " + failure.message));
    return exec(kRunningProgram, environment);
}

}  // namespace twinpath::host
