#pragma once

#include <deque>

#include "tools/common/child_process.hpp"
#include "tools/export/keeper/claim.hpp"

namespace twinpath::exports {

// An attach's side of its keeper. It remembers every entry, and so can replace a keeper that is
// killed. Unless it is dismissed, the keeper goes on when this is destroyed.
class KeeperLink : Pinned {
public:
    KeeperLink(EventLoop& loop, keeper::Address address, keeper::Inheritance inheritance);
    ~KeeperLink();

    // Those that were inherited too, until they are replaced or erased.
    const keeper::Entries& entries() const { return entries_; }
    // Neither waits for the keeper.
    void put(const std::string& name, tools::Parcel entry, const keeper::Terms& terms);
    void erase(const std::string& name);

    // Starts a keeper of this version, which dismisses the predecessor's. Until then changes stay
    // here, and nothing that was inherited may be used. Does nothing the second time.
    Result<void> take_charge();
    // Whether the keeper would know of every change if this process ended now.
    bool is_up_to_date() const { return process_ && outbox_.empty(); }
    void dismiss();

private:
    Result<void> start_keeper();
    void replace_keeper();
    void send(tools::Parcel message);
    void send_outbox(int flags);

    EventLoop& loop_;
    keeper::Address address_;
    keeper::Entries entries_;
    tools::SharedDescriptor predecessor_;
    std::optional<tools::InheritedChildren> earlier_children_;  // such as the earlier keeper
    std::optional<keeper::Listener> listener_;
    FileDescriptor channel_;
    std::deque<tools::Parcel> outbox_;
    std::unique_ptr<tools::ChildProcess> process_;
    Instant started_at_;
    Timer replacement_;
    IoOperation room_poll_;
};

}  // namespace twinpath::exports
