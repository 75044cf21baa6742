#pragma once

#include "tools/daemon/estate.hpp"
#include "tools/daemon/served_disk.hpp"
#include "tools/export/block/kernel_disk.hpp"

namespace twinpath::daemon {

// One disk as a device, a mount or a file, from its claim until a WindDown has removed it. It
// keeps its entry in the estate up to date.
class Export : Pinned {
public:
    enum class State {
        waiting,  // for its disk
        claiming,
        starting,
        serving,
        failed,  // its claim is still to be given up
    };
    using Completion = std::function<void(const Result<void>&)>;

    struct Context {
        EventLoop& loop;
        const Options& options;
        Estate& estate;
        stack::InitiatorHost& host;
    };

    Export(const Context& context, ExportSpec spec, std::string wwid);
    // A predecessor's, whose users wait.
    Export(const Context& context, const tools::Parcel& entry);

    // Call it once. `on_done` may be called from inside the call.
    void start(ServedDisk& disk, Completion on_done);
    // Before a forced removal. Only the kernel disk may then still be starting.
    void stop_starting();

    State state() const { return state_; }
    bool is_being_taken_over() const { return inherited_ && state_ != State::failed; }
    const ExportSpec& spec() const { return spec_; }
    const std::string& spec_key() const { return spec_key_; }
    const std::string& wwid() const { return wwid_; }
    std::optional<uint32_t> lun() const { return lun_; }
    // Null while it waits.
    ServedDisk* disk() const { return disk_; }
    // Null until it has been claimed, unless it was inherited.
    exports::KernelDisk* kernel_disk() const { return kernel_disk_.get(); }
    std::string device_path() const { return kernel_disk_ ? kernel_disk_->device_path() : ""; }
    // How long its users wait for a path, or for a process.
    std::optional<Duration> patience() const { return patience_; }

private:
    void claim();
    void start_kernel_disk();
    Result<void> create_kernel_disk();
    void conclude_start(const Result<void>& result);
    void update_entry();

    Context context_;
    ExportSpec spec_;
    std::string spec_key_;  // of the spec as it was first given
    std::string wwid_;
    std::optional<uint32_t> lun_;
    std::optional<Duration> patience_;
    State state_ = State::waiting;
    ServedDisk* disk_ = nullptr;
    std::optional<tools::Parcel> inherited_;  // until it has been taken over
    Completion on_started_;
    std::shared_ptr<Export*> while_claiming_;  // the answer may come after this has gone
    std::unique_ptr<exports::KernelDisk> kernel_disk_;
};

// Finds what can be found wrong before any target is asked. It looks at the user's paths, so it is
// for a process that has no exports yet.
Result<void> check_exports(const Options& options);

}  // namespace twinpath::daemon
