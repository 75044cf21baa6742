#pragma once

#include <map>

#include "tools/common/child_process.hpp"

// Replaces the running program with the installed one, in the same process. The installed program
// is whatever is now at the path that this one was started by.
namespace twinpath::host {

// What a program leaves to its successor. Names are lower-case letters, digits and underscores.
// Values travel in the environment, so put anything above a few KiB in a memfd.
struct Bequest {
    std::map<std::string, std::string> values;
    std::map<std::string, FileDescriptor> descriptors;
};

// Call it first in main(). It takes a predecessor's bequest out of the environment, so that no
// child process gets any of it.
void remember_invocation(int argc, char** argv);

// The arguments, one on each line.
std::string command_line();

// This process runs only to tell a ProgramCheck whether it would start.
bool is_program_check();
// Each gives its part of the predecessor's bequest once.
std::optional<std::string> take_inherited_value(const std::string& name);
FileDescriptor take_inherited_descriptor(const std::string& name);
// What to answer to the request "ready": an error if the installed program or the new
// configuration could not be run after all, so that the earlier one goes on.
Result<void> outcome_of_restart();

// A configuration can pass its check and still not start, as with a file that cannot be made. So a
// predecessor may leave the options that it ran with, as the text of a configuration file.
void note_options_in_use(std::string configuration);
void bequeath_options_in_use(Bequest& bequest);
// The arguments to go by, without the program's name: those options, after a fall-back.
std::vector<std::string> arguments_in_force();
bool can_fall_back();
// Call it before anything that was inherited is changed.
void give_up_fall_back();
// Runs this program again with the whole bequest and those options. Returns if it cannot.
void fall_back(const Error& reason);

// Runs the installed program with this one's arguments and --print-config.
class ProgramCheck : Pinned {
public:
    // Called once, from the loop. It may destroy the check.
    using Handler = std::function<void(const Result<void>&)>;

    static Result<std::unique_ptr<ProgramCheck>> start(EventLoop& loop, Handler on_done);

private:
    ProgramCheck(EventLoop& loop, Handler on_done);
    Result<void> judge(int status) const;
    void finish(const Result<void>& verdict);

    Handler on_done_;
    FileDescriptor output_;
    FileDescriptor errors_;
    std::unique_ptr<tools::ChildProcess> child_;
    Timer deadline_;
};

// Keeps the arguments, working directory, environment and blocked signals. No destructor runs.
// Returns only if neither the installed program nor this one can be run.
Error exec_installed_program(const Bequest& bequest);

}  // namespace twinpath::host
