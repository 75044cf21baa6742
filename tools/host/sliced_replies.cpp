#include "tools/host/sliced_replies.hpp"

namespace twinpath::host {
namespace {

// From the start of one slice to that of the next. An I/O needs several passes of the loop, and
// should not meet a slice in each.
constexpr Duration kSliceInterval = 500us;
// Address space only. To grow a long text would copy all of it in one slice.
constexpr size_t kRoomForLongText = 16 * kMiB;

}  // namespace

std::string whole_text(const Slicer& slicer) {
    std::string text;
    while (slicer(text)) {
    }
    return text;
}

void SlicedReplies::send(Slicer slicer, ControlServer::Reply reply) {
    if (drafts_.size() == tools::RequestServer::kMaxClients) {
        return reply(Error{Errc::exhausted, "too many queries are waiting; ask less often"});
    }
    drafts_.push_back({std::move(slicer), std::move(reply), {}});
    if (drafts_.size() == 1) {
        write();
    }
}

void SlicedReplies::write() {
    if (Draft& draft = drafts_.front(); draft.slicer(draft.text)) {
        if (draft.text.capacity() < kRoomForLongText) {
            draft.text.reserve(kRoomForLongText);
        }
        return next_slice_.arm_after(kSliceInterval);
    }
    Draft finished = std::move(drafts_.front());
    drafts_.pop_front();
    if (!drafts_.empty()) {
        next_slice_.arm_after(kSliceInterval);
    }
    finished.reply(std::move(finished.text));
}

}  // namespace twinpath::host
