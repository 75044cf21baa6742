#pragma once

#include "initiator/command.hpp"
#include "transport/verbs/staging.hpp"

namespace twinpath::initiator {

// A command's data in the HCA's staging memory. The HCA never sees the caller's own buffer.
class StagedData : Pinned {
public:
    ~StagedData() { end(verbs::Staging::Ending::revoked); }

    explicit operator bool() const { return loan_.has_value(); }
    verbs::RemoteAddress remote() const { return loan_->remote; }

    // It stays empty if there is no room for now.
    Result<void> stage(verbs::Staging& staging, const Command& command);
    // Hands over what was read, and empties this.
    void finish(Command& command, const Outcome& outcome);

private:
    void end(verbs::Staging::Ending ending);

    verbs::Staging* staging_ = nullptr;
    std::optional<verbs::Staging::Loan> loan_;
};

}  // namespace twinpath::initiator
