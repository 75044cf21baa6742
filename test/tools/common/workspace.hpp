#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "test/support/results.hpp"
#include "tools/common/child_process.hpp"

namespace twinpath::test {

constexpr Duration kPatience = 60s;

// An event loop, a temporary directory, and programs that run while the loop does.
class Workspace : public testing::Test {
protected:
    struct Outcome {
        int status = -1;
        std::string output;
    };

    Workspace() {
        if (mkdtemp(directory.data()) == nullptr) {
            throw std::runtime_error("cannot create " + directory);
        }
    }

    ~Workspace() override {
        constexpr int kOpenDirectories = 8;
        const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) {
            std::remove(entry);
            return 0;
        };
        nftw(directory.c_str(), remove_entry, kOpenDirectories, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }

    std::string path(const std::string& name) const { return directory + '/' + name; }

    // The condition may have side effects: it is not asked again once it has held.
    void wait_until(const std::function<bool()>& condition) {
        const Instant deadline = loop->now() + kPatience;
        bool met = false;
        const auto check = [&] { return met = met || condition(); };
        // In slices, since the condition may come true with no event on the loop.
        while (!loop->run_until(check, 2ms)) {
            if (loop->now() > deadline) {
                throw std::runtime_error("what the test waits for did not happen");
            }
        }
    }

    Outcome run(tools::SpawnOptions options) {
        const FileDescriptor output(memfd_create("output", MFD_CLOEXEC));
        options.stdout_fd = output.get();
        options.stderr_fd = output.get();
        Outcome outcome;
        const auto child = must(tools::ChildProcess::spawn(
            *loop, options, [&](int status) { outcome.status = status; }));
        wait_until([&] { return !child->running(); });
        outcome.output.resize(lseek(output.get(), 0, SEEK_END));
        std::ignore = pread(output.get(), outcome.output.data(), outcome.output.size(), 0);
        return outcome;
    }

    // The script runs in the directory, and ends at the first command that fails.
    tools::SpawnOptions shell(const std::string& script) const {
        return {
            .argv = {"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; cd \"$0\"; " + script, directory},
            .own_process_group = true};
    }

    testing::AssertionResult succeeds(const std::string& script) {
        const Outcome outcome = run(shell(script));
        if (outcome.status == 0) {
            return testing::AssertionSuccess();
        }
        return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.output;
    }

    static bool installed(const std::string& program) {
        return static_cast<bool>(tools::find_program(program, "/usr/sbin:/sbin"));
    }

    std::string directory = "/tmp/twinpath-test-XXXXXX";
    std::unique_ptr<EventLoop> loop = must(EventLoop::create());
};

}  // namespace twinpath::test
