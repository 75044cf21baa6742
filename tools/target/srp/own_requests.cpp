#include "tools/target/srp/own_requests.hpp"

#include "transport/scsi/sense.hpp"

namespace twinpath::target {

void OwnRequests::post_next(bool may_carry_credits) {
    if (awaited_ || !queues_.sends().has_room()) {
        return;
    }
    const srp::Tag tag{count_};
    const auto news = news_source_ != nullptr ? news_source_->take_announcement() : std::nullopt;
    if (news) {
        const auto sense = scsi::encode({scsi::SenseKey::unit_attention, news->code});
        queues_.send(
            srp::AsyncEventRequest{tag, 0, srp::lun_from_number(news->lun), bytes_of(sense)},
            message_space_);
    } else {
        news_source_ = nullptr;
        if (!may_carry_credits || !credits_.are_due()) {
            return;
        }
        queues_.send(srp::CreditRequest{tag, credits_.grant()}, message_space_);
    }
    awaited_ = tag;
    ++count_;
}

bool OwnRequests::take_reply(srp::Tag tag) {
    if (awaited_ != tag) {
        return false;
    }
    awaited_.reset();
    return true;
}

}  // namespace twinpath::target
