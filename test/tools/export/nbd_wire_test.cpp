#include <sys/socket.h>

#include "test/tools/export/nbd_fixture.hpp"
#include "tools/export/nbd/protocol.hpp"

namespace twinpath::test {
namespace {

using namespace exports::nbd;

constexpr uint32_t kBlock = 4096;
constexpr size_t kCommandsPerConnection = 128;

// Clients that do what no library would.
class NbdWire : public NbdFixture {
protected:
    void send_bytes(const FileDescriptor& client, ConstBytes bytes) {
        wait_until([&] {
            const ssize_t sent =
                send(client.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
            bytes = bytes.subspan(std::max<ssize_t>(sent, 0));
            return bytes.empty();
        });
    }

    Buffer receive_bytes(const FileDescriptor& client, size_t size) {
        Buffer bytes(size);
        Bytes rest = bytes;
        wait_until([&] {
            const ssize_t received = recv(client.get(), rest.data(), rest.size(), MSG_DONTWAIT);
            rest = rest.subspan(std::max<ssize_t>(received, 0));
            return rest.empty();
        });
        return bytes;
    }

    template <typename T>
    T receive(const FileDescriptor& client) {
        return *load<T>(receive_bytes(client, sizeof(T)));
    }

    // False if more data comes instead.
    bool is_hung_up_on(const FileDescriptor& client) {
        char byte = 0;
        ssize_t result = 0;
        wait_until([&] {
            result = recv(client.get(), &byte, 1, MSG_DONTWAIT | MSG_PEEK);
            return result >= 0 || errno != EAGAIN;
        });
        return result <= 0;
    }

    FileDescriptor negotiate(uint32_t flags = kFixedNewstyle | kNoZeroes) {
        FileDescriptor client = must(tools::connect_unix(socket));
        receive<Greeting>(client);
        send_bytes(client, bytes_of(Be32(flags)));
        return client;
    }

    OptionReplyType ask(const FileDescriptor& client, Option option, const Buffer& data) {
        send_bytes(client, bytes_of(OptionHeader{.option = to_underlying(option),
                                                 .length = static_cast<uint32_t>(data.size())}));
        send_bytes(client, data);
        const auto reply = receive<OptionReplyHeader>(client);
        receive_bytes(client, reply.length.get());
        return OptionReplyType{reply.type.get()};
    }

    FileDescriptor attach() {
        FileDescriptor client = negotiate();
        send_bytes(client, bytes_of(OptionHeader{.option = to_underlying(Option::export_name)}));
        receive<SizeAndFlags>(client);
        return client;
    }

    static Buffer request(CommandType type, uint64_t offset, uint32_t length,
                          const Buffer& payload = {}, uint16_t flags = 0) {
        Buffer bytes(sizeof(RequestHeader) + payload.size());
        const RequestHeader header{
            .flags = flags, .type = to_underlying(type), .offset = offset, .length = length};
        copy_bytes(payload, Bytes(bytes).subspan(store(bytes, 0, header)));
        return bytes;
    }

    ReplyError reply(const FileDescriptor& client) {
        return ReplyError{receive<ReplyHeader>(client).error.get()};
    }

    ReplyError exchange(const FileDescriptor& client, const Buffer& bytes) {
        send_bytes(client, bytes);
        return reply(client);
    }

    const Buffer flush = request(CommandType::flush, 0, 0);
};

TEST_F(NbdWire, BadOptionsAreRefusedAndNegotiationGoesOn) {
    const FileDescriptor client = negotiate();
    EXPECT_EQ(ask(client, static_cast<Option>(99), pattern(100, 1)), OptionReplyType::unsupported);
    EXPECT_EQ(ask(client, Option::list, from_hex("00")), OptionReplyType::invalid);
    for (const char* data : {"", "00000000", "ffffffff 0000", "00000000 0002 0003"}) {
        EXPECT_EQ(ask(client, Option::go, from_hex(data)), OptionReplyType::invalid) << data;
    }
    EXPECT_EQ(ask(client, Option::abort, {}), OptionReplyType::ack);
    EXPECT_TRUE(is_hung_up_on(client));
}

TEST_F(NbdWire, BlockStatusNeedsItsContextChosenForThatDisk) {
    const std::string query = "00000001 0000000f 626173653a616c6c6f636174696f6e";
    const FileDescriptor client = negotiate();
    EXPECT_EQ(ask(client, Option::set_meta_context, from_hex("00000000" + query)),
              OptionReplyType::invalid);
    EXPECT_EQ(ask(client, Option::structured_reply, from_hex("00")), OptionReplyType::invalid);
    EXPECT_EQ(ask(client, Option::structured_reply, {}), OptionReplyType::ack);
    for (const char* data : {"", "00000000", "00000000 ffffffff", "00000000 00000000 00"}) {
        EXPECT_EQ(ask(client, Option::list_meta_context, from_hex(data)), OptionReplyType::invalid);
    }
    EXPECT_EQ(ask(client, Option::set_meta_context, from_hex("00000000 00000000")),
              OptionReplyType::ack);
    EXPECT_EQ(ask(client, Option::set_meta_context, from_hex("00000005 6e61612e32" + query)),
              OptionReplyType::meta_context);
    receive<OptionReplyHeader>(client);
    send_bytes(client, bytes_of(OptionHeader{.option = to_underlying(Option::export_name)}));
    receive<SizeAndFlags>(client);

    send_bytes(client, request(CommandType::block_status, 0, kBlock));
    EXPECT_EQ(ChunkType{receive<ChunkHeader>(client).type.get()}, ChunkType::error);
    EXPECT_EQ(ReplyError{receive<ErrorChunk>(client).error.get()}, ReplyError::invalid);
    EXPECT_EQ(exchange(attach(), request(CommandType::block_status, 0, kBlock)),
              ReplyError::invalid);
}

TEST_F(NbdWire, BrokenNegotiationEndsTheConnection) {
    EXPECT_TRUE(is_hung_up_on(negotiate(0xff)));
    for (const char* option : {"0000000000000000 00000007 00000000",        // wrong magic
                               "49484156454f5054 00000007 ffffffff",        // endless
                               "49484156454f5054 00000001 00000001 78"}) {  // unknown export
        const FileDescriptor client = negotiate();
        send_bytes(client, from_hex(option));
        EXPECT_TRUE(is_hung_up_on(client)) << option;
    }
}

TEST_F(NbdWire, SilentClientIsDroppedAtTheHandshakeTimeout) {
    restart({.handshake_timeout = 20ms});
    const FileDescriptor client = must(tools::connect_unix(socket));
    receive<Greeting>(client);
    EXPECT_TRUE(is_hung_up_on(client));
}

TEST_F(NbdWire, SilentClientsCannotLockOthersOut) {
    restart({.max_handshakes = 1, .handshake_timeout = 1h});
    const FileDescriptor silent = negotiate();
    EXPECT_EQ(exchange(attach(), flush), ReplyError::none);
    EXPECT_TRUE(is_hung_up_on(silent));
}

TEST_F(NbdWire, ConnectionBeyondTheLimitIsToldSoUntilOneLeaves) {
    restart({.max_connections = 1});
    FileDescriptor first = attach();
    const FileDescriptor second = negotiate();
    EXPECT_EQ(ask(second, Option::go, from_hex("00000000 0000")), OptionReplyType::policy);
    first.close();
    wait_until([&] { return server->connection_count() == 0; });
    EXPECT_EQ(ask(second, Option::go, from_hex("00000000 0000")), OptionReplyType::info);
}

TEST_F(NbdWire, InvalidRequestsAreRefusedWithoutLosingTheStream) {
    const FileDescriptor client = attach();
    constexpr uint32_t kTooLong = kMaxPayload + 1;
    for (const Buffer& invalid :
         {request(static_cast<CommandType>(77), 0, kBlock), request(CommandType::read, 0, kTooLong),
          request(CommandType::write, 0, kBlock, Buffer(kBlock), kNoHole),
          request(CommandType::trim, UINT64_MAX, kBlock)}) {
        EXPECT_EQ(exchange(client, invalid), ReplyError::invalid);
    }
    send_bytes(client, request(CommandType::write, 0, kTooLong));
    const Buffer piece(kMaxPayload / 256);
    for (int count = 0; count < 256; ++count) {
        send_bytes(client, piece);
    }
    EXPECT_EQ(exchange(client, Buffer(1)), ReplyError::invalid);
    EXPECT_TRUE(device.completed.empty());
    EXPECT_EQ(exchange(client, flush), ReplyError::none);
}

TEST_F(NbdWire, GarbageEndsOnlyItsOwnConnection) {
    const FileDescriptor good = attach();
    const FileDescriptor bad = attach();
    send_bytes(bad, pattern(1000, 1));
    EXPECT_TRUE(is_hung_up_on(bad));
    EXPECT_EQ(exchange(good, flush), ReplyError::none);
}

TEST_F(NbdWire, RequestMayArriveAByteAtATime) {
    const FileDescriptor client = attach();
    const Buffer data = pattern(10, 1);
    for (const std::byte& byte : request(CommandType::write, 5, 10, data)) {
        send_bytes(client, {&byte, 1});
        loop->run_for(100us);
    }
    EXPECT_EQ(reply(client), ReplyError::none);
    EXPECT_EQ(device.contents(5, 10), data);
}

TEST_F(NbdWire, WriteThatIsCutShortChangesNothing) {
    send_bytes(attach(), request(CommandType::write, 0, 2 * kBlock, pattern(kBlock, 1)));
    loop->run_for(1ms);
    wait_until([&] { return server->connection_count() == 0; });
    EXPECT_TRUE(device.completed.empty());
}

TEST_F(NbdWire, RequestsBeforeADisconnectAreAnswered) {
    const FileDescriptor client = attach();
    send_bytes(client, flush);
    send_bytes(client, request(CommandType::disconnect, 0, 0));
    shutdown(client.get(), SHUT_WR);
    EXPECT_EQ(reply(client), ReplyError::none);
    EXPECT_TRUE(is_hung_up_on(client));
}

TEST_F(NbdWire, ClientThatReadsNoRepliesIsHeldBackAndDelaysNobody) {
    constexpr size_t kReads = 60;
    const FileDescriptor stuck = attach();
    for (size_t count = 0; count < kReads; ++count) {
        send_bytes(stuck, request(CommandType::read, 0, kMiB));
    }
    wait_until([&] { return device.completed.size() >= kMaxPayload / kMiB; });
    EXPECT_EQ(exchange(attach(), flush), ReplyError::none);
    EXPECT_LT(device.completed.size(), kReads);

    for (size_t count = 0; count < kReads; ++count) {
        ASSERT_EQ(reply(stuck), ReplyError::none);
        receive_bytes(stuck, kMiB);
    }
}

// More writes than the server takes at once, so that some are still in the socket.
TEST_F(NbdWire, WritesOfAClientThatLeftDuringAnOutageNeverLandOnItsSuccessors) {
    constexpr size_t kWrites = kCommandsPerConnection + 20;
    constexpr auto kLength = static_cast<uint32_t>(kWrites * kBlock);
    for (const bool half_close_first : {false, true}) {
        device.stall();
        FileDescriptor first = attach();
        for (size_t block = 0; block < kWrites; ++block) {
            send_bytes(first, request(CommandType::write, block * kBlock, 8, pattern(8, block)));
        }
        wait_until([&] { return device.queued() == kCommandsPerConnection; });
        if (half_close_first) {
            shutdown(first.get(), SHUT_WR);
            loop->run_for(1ms);
        }
        first.close();

        const FileDescriptor successor = attach();
        const Buffer data = pattern(kLength, half_close_first ? 1000 : 1001);
        send_bytes(successor, request(CommandType::write, 0, kLength, data));
        wait_until([&] { return disk.requests_in_flight() == kCommandsPerConnection + 1; });
        device.resume();

        EXPECT_EQ(reply(successor), ReplyError::none);
        wait_until([&] { return server->connection_count() == 1; });
        EXPECT_TRUE(same_bytes(device.contents(0, kLength), data));
    }
}

// After a large write the server reads a header alone, so it would get the successor's data first.
TEST_F(NbdWire, WriteStillInTheSocketOfAClientThatLeftIsDropped) {
    for (const bool half_close_first : {false, true}) {
        const FileDescriptor successor = attach();
        FileDescriptor first = attach();
        ASSERT_EQ(exchange(first, request(CommandType::write, 0, kMiB, Buffer(kMiB))),
                  ReplyError::none);
        const Buffer stale = request(CommandType::write, 0, kBlock, pattern(kBlock, 1));
        ASSERT_EQ(write(first.get(), stale.data(), stale.size()), std::ssize(stale));
        if (half_close_first) {
            shutdown(first.get(), SHUT_WR);
            int passes = 0;
            loop->run_until([&] { return passes++ > 0; });
        }
        first.close();

        const Buffer data = pattern(kBlock, 2);
        EXPECT_EQ(exchange(successor, request(CommandType::write, 0, kBlock, data)),
                  ReplyError::none);
        wait_until([&] { return server->connection_count() == 1; });
        EXPECT_TRUE(same_bytes(device.contents(0, kBlock), data));
    }
}

// The last write has begun to arrive, or lies in the socket behind more than the server takes.
TEST_F(NbdWire, RequestsBeforeADisconnectLandThoughTheClientLeavesButNotOnItsSuccessors) {
    constexpr size_t kWrites = kCommandsPerConnection + 20;
    uint64_t base = 0;
    for (const bool half_close_first : {false, true}) {
        for (const size_t sent_early : {size_t{10}, kWrites}) {
            base += kGiB;
            device.stall();
            const FileDescriptor successor = attach();
            FileDescriptor first = attach();
            for (size_t block = 0; block < sent_early; ++block) {
                send_bytes(first, request(CommandType::write, base + block * kBlock, 8,
                                          pattern(8, block)));
            }
            const Buffer old_data = pattern(size_t{2} * kBlock, 1);
            const Buffer last = request(CommandType::write, base + kMiB, 2 * kBlock, old_data);
            send_bytes(first, ConstBytes(last).first(100));
            loop->run_for(1ms);
            Buffer rest(last.begin() + 100, last.end());
            std::ranges::copy(request(CommandType::disconnect, 0, 0), std::back_inserter(rest));
            ASSERT_EQ(write(first.get(), rest.data(), rest.size()), std::ssize(rest));
            if (half_close_first) {
                shutdown(first.get(), SHUT_WR);
                loop->run_for(1ms);
            }
            first.close();

            const Buffer data = pattern(kBlock, 2);
            send_bytes(successor, request(CommandType::write, base + kMiB, kBlock, data));
            wait_until([&] { return disk.requests_in_flight() == sent_early + 2; });
            device.resume();
            wait_until([&] { return disk.requests_in_flight() == 0; });
            EXPECT_EQ(device.contents(base + (sent_early - 1) * kBlock, 8),
                      pattern(8, sent_early - 1));
            EXPECT_TRUE(same_bytes(device.contents(base + kMiB, kBlock), data));
            EXPECT_EQ(device.contents(base + kMiB + kBlock, kBlock),
                      Buffer(old_data.begin() + kBlock, old_data.end()));
        }
    }
}

TEST_F(NbdWire, LongBacklogBeforeADisconnectIsAnsweredInFull) {
    constexpr size_t kRequests = 3 * kCommandsPerConnection;
    device.stall();
    const FileDescriptor client = attach();
    Buffer all;
    for (size_t count = 0; count < kRequests; ++count) {
        std::ranges::copy(flush, std::back_inserter(all));
        std::ranges::copy(request(CommandType::read, 0, 0), std::back_inserter(all));
    }
    send_bytes(client, all);
    send_bytes(client, request(CommandType::disconnect, 0, 0));
    shutdown(client.get(), SHUT_WR);
    wait_until([&] { return device.queued() == kRequests; });
    device.resume();
    for (size_t count = 0; count < 2 * kRequests; ++count) {
        ASSERT_EQ(reply(client), ReplyError::none);
    }
    EXPECT_TRUE(is_hung_up_on(client));
}

TEST_F(NbdWire, ClientsThatStopReadingShareOneBoundAndGiveItBack) {
    constexpr size_t kClients = 8;
    constexpr uint32_t kPool = 8 * kMiB;
    restart({.pool_size = kPool});
    device.stall();
    std::vector<FileDescriptor> stuck;
    for (size_t count = 0; count < kClients; ++count) {
        stuck.push_back(attach());
        for (int read = 0; read < 4; ++read) {
            send_bytes(stuck.back(), request(CommandType::read, 0, kPool));
        }
    }
    wait_until([&] { return device.queued() >= kClients; });
    loop->run_for(1ms);
    stuck.clear();
    loop->run_for(1ms);
    device.resume();
    wait_until([&] { return server->connection_count() == 0; });
    uint64_t bytes = 0;
    for (const FakeDevice::Record& read : device.completed) {
        bytes += read.length;
    }
    EXPECT_LE(bytes, kPool + kClients * kMiB);

    EXPECT_EQ(exchange(attach(), request(CommandType::read, 0, kPool)), ReplyError::none);
    EXPECT_EQ(device.completed.back().length, kPool);
}

TEST_F(NbdWire, BuffersOutliveAServerThatIsDestroyedDuringAnOutage) {
    device.stall();
    const FileDescriptor client = attach();
    const Buffer data = pattern(kBlock, 1);
    send_bytes(client, request(CommandType::write, 0, kBlock, data));
    wait_until([&] { return device.queued() == 1; });

    server.reset();
    EXPECT_TRUE(is_hung_up_on(client));
    device.resume();
    wait_until([&] { return disk.requests_in_flight() == 0; });
    EXPECT_EQ(device.contents(0, kBlock), data);
}

}  // namespace
}  // namespace twinpath::test
