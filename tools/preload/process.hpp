#pragma once

#include <span>

#include "tools/preload/adapter.hpp"
#include "tools/preload/shared_loop.hpp"

namespace twinpath::preload {

// Those of `twinpath exec`, in the order of the HCAs' names.
std::span<const IpAddress> hca_addresses();
// 127.0.0.1 or ::1.
bool is_localhost(const IpAddress& address);

// The HCAs that this process has open, and their loop. The child of a fork has neither the thread
// nor the ports, so it starts afresh, and what it has inherited refuses every call.
class Process : Pinned {
public:
    using Purpose = SharedLoop::Purpose;

    // Made by the first call that needs it, and never destroyed.
    static Result<Process*> current();

    // Runs `work`, which returns a Result, in a turn of the loop. It must not call the API.
    template <typename Work>
    auto call(const Work& work, Purpose purpose = Purpose::other) -> decltype(work()) {
        if (is_inherited_) [[unlikely]] {
            return inherited_error();
        }
        const SharedLoop::Turn turn(shared_loop_, purpose);
        try {
            return work();
        } catch (const std::bad_alloc&) {
            return Error{Errc::exhausted, "out of memory"};
        }
    }

    bool is_inherited() const { return is_inherited_; }

    // The rest are for `work`.
    SharedLoop& shared_loop() const { return shared_loop_; }
    // Opens it if need be. It closes with its last user.
    Result<std::shared_ptr<Adapter>> adapter(size_t index);
    bool has_open(size_t index) const { return !adapters_[index].expired(); }

private:
    explicit Process(SharedLoop& shared_loop);

    static Error inherited_error();
    static void after_fork_in_child();
    // After the program's own handlers, which may still use their connections.
    [[gnu::destructor]] static void at_exit();

    SharedLoop& shared_loop_;
    std::vector<std::weak_ptr<Adapter>> adapters_;
    bool is_inherited_ = false;
};

}  // namespace twinpath::preload
