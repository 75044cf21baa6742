#include "tools/export/nbd/reply.hpp"

namespace twinpath::exports::nbd {

Reply Reply::simple(Be64 cookie, ReplyError error, ConstBytes data) {
    Reply reply;
    reply.head_size_ =
        store(reply.head_, 0, ReplyHeader{.error = to_underlying(error), .cookie = cookie});
    reply.body_ = data;
    return reply;
}

Reply Reply::more_data(ConstBytes data) {
    Reply reply;
    reply.body_ = data;
    return reply;
}

Reply Reply::chunk(Be64 cookie, ChunkType type, ConstBytes fields, ConstBytes body, bool is_last) {
    const ChunkHeader header{.flags = is_last ? kLastChunk : uint16_t{0},
                             .type = to_underlying(type),
                             .cookie = cookie,
                             .length = static_cast<uint32_t>(fields.size() + body.size())};
    Reply reply;
    reply.head_size_ = store(reply.head_, 0, header);
    reply.head_size_ += copy_bytes(fields, Bytes(reply.head_).subspan(sizeof(header)));
    reply.body_ = body;
    return reply;
}

Reply Reply::error_chunk(Be64 cookie, ReplyError error) {
    return chunk(cookie, ChunkType::error, bytes_of(ErrorChunk{.error = to_underlying(error)}), {});
}

Reply Reply::data_chunk(Be64 cookie, uint64_t offset, ConstBytes data, bool is_last) {
    // A chunk of data cannot be empty.
    return data.empty() ? chunk(cookie, ChunkType::none, {}, {})
                        : chunk(cookie, ChunkType::data, bytes_of(Be64(offset)), data, is_last);
}

Reply Reply::extents_chunk(Be64 cookie, std::span<const mpio::Extent> extents, Bytes room) {
    size_t size = 0;
    for (const mpio::Extent& extent : extents) {
        const uint32_t state = (extent.allocation != mpio::Allocation::data ? kStateHole : 0) |
                               (extent.allocation == mpio::Allocation::zeros ? kStateZero : 0);
        size = store(room, size, ExtentDescriptor{static_cast<uint32_t>(extent.length), state});
    }
    return chunk(cookie, ChunkType::block_status, bytes_of(Be32(kAllocationContextId)),
                 room.first(size));
}

}  // namespace twinpath::exports::nbd
