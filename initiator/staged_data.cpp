#include "initiator/staged_data.hpp"

#include <cstring>

namespace twinpath::initiator {

Result<void> StagedData::stage(verbs::Staging& staging, const Command& command) {
    const bool is_out = command.direction == srp::DataDirection::to_target;
    staging_ = &staging;
    TWINPATH_ASSIGN(loan_, staging.lend(command.data.size(), is_out ? verbs::Access::remote_read
                                                                    : verbs::Access::remote_write));
    if (loan_ && is_out) {
        copy_bytes(command.data, loan_->bytes);
    } else if (loan_) {
        // A target that sends less than it says must not leave the caller another command's data.
        std::memset(loan_->bytes.data(), 0, loan_->bytes.size());
    }
    return {};
}

void StagedData::finish(Command& command, const Outcome& outcome) {
    const bool is_answered = outcome.kind == Outcome::Kind::answered;
    if (loan_ && is_answered && command.direction == srp::DataDirection::from_target) {
        copy_bytes(loan_->bytes.first(outcome.transferred), command.data);
    }
    end(is_answered ? verbs::Staging::Ending::peer_is_done : verbs::Staging::Ending::revoked);
}

void StagedData::end(verbs::Staging::Ending ending) {
    if (loan_) {
        staging_->end(*loan_, ending);
        loan_.reset();
    }
}

}  // namespace twinpath::initiator
