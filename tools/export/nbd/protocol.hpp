#pragma once

#include "transport/io/bytes.hpp"

// The part of the NBD protocol that the server speaks: fixed newstyle, with simple or
// structured replies.
namespace twinpath::exports::nbd {

constexpr uint64_t kServerMagic = 0x4e42444d41474943;  // "NBDMAGIC"
constexpr uint64_t kOptionMagic = 0x49484156454f5054;  // "IHAVEOPT"
constexpr uint64_t kOptionReplyMagic = 0x0003e889045565a9;
constexpr uint32_t kRequestMagic = 0x25609513;
constexpr uint32_t kReplyMagic = 0x67446698;
constexpr uint32_t kChunkMagic = 0x668e33ef;

constexpr uint32_t kMaxPayload = 32 * kMiB;

// Handshake flags, of server and client alike.
constexpr uint16_t kFixedNewstyle = 1 << 0;
constexpr uint16_t kNoZeroes = 1 << 1;

// Transmission flags.
constexpr uint16_t kHasFlags = 1 << 0;
constexpr uint16_t kReadOnly = 1 << 1;
constexpr uint16_t kCanFlush = 1 << 2;
constexpr uint16_t kCanForceUnitAccess = 1 << 3;
constexpr uint16_t kCanTrim = 1 << 5;
constexpr uint16_t kCanWriteZeroes = 1 << 6;
constexpr uint16_t kCanMultiConn = 1 << 8;

// Command flags.
constexpr uint16_t kForceUnitAccess = 1 << 0;
constexpr uint16_t kNoHole = 1 << 1;
constexpr uint16_t kOnlyOneExtent = 1 << 3;

// Chunk flags.
constexpr uint16_t kLastChunk = 1 << 0;

// The one metadata context, and the states in it.
constexpr std::string_view kAllocationContext = "base:allocation";
constexpr uint32_t kAllocationContextId = 1;
constexpr uint32_t kStateHole = 1 << 0;
constexpr uint32_t kStateZero = 1 << 1;

enum class Option : uint32_t {
    export_name = 1,
    abort = 2,
    list = 3,
    info = 6,
    go = 7,
    structured_reply = 8,
    list_meta_context = 9,
    set_meta_context = 10,
};

enum class OptionReplyType : uint32_t {
    ack = 1,
    server = 2,
    info = 3,
    meta_context = 4,
    unsupported = 0x80000001,
    policy = 0x80000002,
    invalid = 0x80000003,
    unknown_export = 0x80000006,
};

enum class InfoType : uint16_t { size_and_flags = 0, name = 1, block_size = 3 };

enum class CommandType : uint16_t {
    read = 0,
    write = 1,
    disconnect = 2,
    flush = 3,
    trim = 4,
    write_zeroes = 6,
    block_status = 7,
};

enum class ChunkType : uint16_t { none = 0, data = 1, block_status = 5, error = 0x8001 };

enum class ReplyError : uint32_t {
    none = 0,
    not_permitted = 1,
    io = 5,
    invalid = 22,
    no_space = 28,
};

struct Greeting {
    Be64 server_magic = kServerMagic;
    Be64 option_magic = kOptionMagic;
    Be16 flags = kFixedNewstyle | kNoZeroes;
};
static_assert(sizeof(Greeting) == 18);

struct OptionHeader {
    Be64 magic = kOptionMagic;
    Be32 option;
    Be32 length;
};
static_assert(sizeof(OptionHeader) == 16);

struct OptionReplyHeader {
    Be64 magic = kOptionReplyMagic;
    Be32 option;
    Be32 type;
    Be32 length;
};
static_assert(sizeof(OptionReplyHeader) == 20);

struct SizeAndFlags {
    Be64 size;
    Be16 flags;
};
static_assert(sizeof(SizeAndFlags) == 10);

// Follows the answer to Option::export_name, unless the client has set kNoZeroes.
using ExportNamePadding = Reserved<124>;

struct BlockSizes {
    Be32 minimum;
    Be32 preferred;
    Be32 maximum;
};
static_assert(sizeof(BlockSizes) == 12);

struct RequestHeader {
    Be32 magic = kRequestMagic;
    Be16 flags;
    Be16 type;
    Be64 cookie;
    Be64 offset;
    Be32 length;
};
static_assert(sizeof(RequestHeader) == 28);

struct ReplyHeader {
    Be32 magic = kReplyMagic;
    Be32 error;
    Be64 cookie;
};
static_assert(sizeof(ReplyHeader) == 16);

struct ChunkHeader {
    Be32 magic = kChunkMagic;
    Be16 flags;
    Be16 type;
    Be64 cookie;
    Be32 length;
};
static_assert(sizeof(ChunkHeader) == 20);

struct ErrorChunk {
    Be32 error;
    Be16 message_length;
};

struct ExtentDescriptor {
    Be32 length;
    Be32 state;
};

}  // namespace twinpath::exports::nbd
