#pragma once

#include "mpio/disk/block_device.hpp"
#include "tools/export/nbd/protocol.hpp"

namespace twinpath::exports::nbd {

// The bytes of one simple reply, or of one chunk of a structured one. It only refers to its body.
class Reply {
public:
    static Reply simple(Be64 cookie, ReplyError error, ConstBytes data = {});
    static Reply error_chunk(Be64 cookie, ReplyError error);
    static Reply data_chunk(Be64 cookie, uint64_t offset, ConstBytes data, bool is_last);
    // A later piece of a simple reply.
    static Reply more_data(ConstBytes data);
    // Writes the body to `room`.
    static Reply extents_chunk(Be64 cookie, std::span<const mpio::Extent> extents, Bytes room);

    std::array<ConstBytes, 2> parts() const { return {ConstBytes(head_).first(head_size_), body_}; }
    size_t size() const { return head_size_ + body_.size(); }

private:
    static Reply chunk(Be64 cookie, ChunkType type, ConstBytes fields, ConstBytes body,
                       bool is_last = true);

    std::array<std::byte, sizeof(ChunkHeader) + sizeof(Be64)> head_{};
    size_t head_size_ = 0;
    ConstBytes body_;
};

}  // namespace twinpath::exports::nbd
