#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

// What a killed process held stays taken for a while: until its memory has been freed, and then
// until the kernel has taken its io_uring apart. All of this blocks.
namespace twinpath::tools {

enum class Liveness {
    living,
    ending,  // killed or exiting, but its files may still be open
    unseen,  // gone, or hidden from this process
};

Liveness liveness_of(pid_t process);
bool catches_signal(pid_t process, int signal);

// A process that has this socket open, as far as /proc shows.
std::optional<pid_t> process_with_socket(uint64_t inode);

// "process 12 (twinpath)"
std::string describe_process(pid_t process);

// Paces the attempts to take one thing that another process holds.
class Patience {
public:
    // Sleeps a moment, or returns false if the holder is not going to let go.
    bool waits_for(Liveness holder);

private:
    using Clock = std::chrono::steady_clock;

    Clock::time_point start_ = Clock::now();
    Clock::time_point last_seen_ = start_;
};

}  // namespace twinpath::tools
