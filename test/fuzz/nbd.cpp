// An input is all that an NBD client sends, to the real handshake and connection over a socket
// pair.

#include "test/fuzz/fuzzer.hpp"
#include "tools/export/nbd/connection.hpp"
#include "tools/export/nbd/handshake.hpp"
#include "tools/lab/sim/world.hpp"

namespace twinpath::fuzz {
namespace {

namespace nbd = exports::nbd;

class SmallDevice final : public mpio::BlockDevice {
public:
    explicit SmallDevice(Scheduler& scheduler) : serve_(scheduler, [this] { serve(); }) {}

    const std::string& wwid() const override { return wwid_; }
    mpio::Geometry geometry() const override {
        return {.size = contents_.size(), .can_trim = true};
    }
    void submit(mpio::Request& request) override {
        queue_.push_back(request);
        serve_.schedule();
    }

private:
    void serve() {
        while (!queue_.empty()) {
            mpio::Request& request = take_front(queue_);
            check(fits_within(request.offset, request.length, contents_.size()) &&
                      (request.offset | request.length) % geometry().block_size == 0,
                  "the device gets only whole blocks that it has");
            const Bytes range = Bytes(contents_).subspan(request.offset, request.length);
            if (request.operation == mpio::Operation::read) {
                copy_bytes(range, {request.buffer, request.length});
            } else if (request.operation == mpio::Operation::write) {
                copy_bytes({request.buffer, request.length}, range);
            } else if (request.operation == mpio::Operation::block_status) {
                const uint32_t block = geometry().block_size;
                request.extents =
                    request.extents.first(std::min(request.extents.size(), range.size() / block));
                check(!request.extents.empty(), "there is something to map, and room for it");
                std::ranges::fill(request.extents, mpio::Extent{block, mpio::Allocation::zeros});
            }
            request.on_complete(mpio::IoStatus::ok);
        }
    }

    std::string wwid_ = "36001";
    Buffer contents_ = Buffer(16 * kKiB);
    IntrusiveList<mpio::Request> queue_;
    Deferred serve_;
};

// Returns how many bytes the server sent.
size_t converse(ConstBytes input) {
    static const std::unique_ptr<EventLoop> loop = sim::unwrap(EventLoop::create());
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0,
          "there is a socket pair");
    const FileDescriptor client(ends[0]);
    // What does not fit the socket is left out.
    send(client.get(), input.data(), input.size(), MSG_NOSIGNAL);
    shutdown(client.get(), SHUT_WR);

    SmallDevice device(*loop);
    exports::ExportedDisk disk(*loop, device);
    const nbd::Catalogue catalogue{{{&disk, [](uint32_t lun) { return lun == 0; }}}, &disk};
    // So small that it runs out.
    static const auto pool = sim::unwrap(nbd::PayloadMemory::create_pool(4 * kMiB));
    std::unique_ptr<nbd::Connection> connection;
    bool is_finished = false;
    const auto serve = [&](FileDescriptor socket, const nbd::Terms& terms) {
        is_finished = terms.disk == nullptr;
        if (!is_finished) {
            connection = sim::unwrap(nbd::Connection::create(*loop, std::move(socket), terms, pool,
                                                             [&] { is_finished = true; }));
        }
    };
    const nbd::Handshake handshake(*loop, FileDescriptor(ends[1]), catalogue, 1h, serve);

    static std::array<std::byte, 64 * kKiB> replies;
    size_t received = 0;
    bool is_closed = false;
    IoOperation receive(*loop, [&](int result) {
        received += std::max(result, 0);
        is_closed = result <= 0;
    });
    // A hang is for libFuzzer's timeout to report.
    loop->run_until([&] {
        if (!is_closed && !receive.pending()) {
            receive.start(io::Receive{client.get(), replies});
        }
        return is_finished && is_closed;
    });
    check(disk.requests_in_flight() == 0, "a finished connection leaves no request behind");
    return received;
}

void run_nbd(ConstBytes input) {
    converse(input);
}

Buffer nbd_option(nbd::Option option, ConstBytes data) {
    const nbd::OptionHeader header{.option = to_underlying(option),
                                   .length = static_cast<uint32_t>(data.size())};
    return join({bytes_of(header), data});
}

Buffer nbd_request(nbd::CommandType type, uint64_t offset, uint32_t length) {
    const nbd::RequestHeader header{
        .type = to_underlying(type), .offset = offset, .length = length};
    return join({bytes_of(header), Buffer(type == nbd::CommandType::write ? length : 0)});
}

Seeds nbd_seeds() {
    using nbd::CommandType;
    constexpr uint32_t kReadSize = 2048;
    const Be32 flags = nbd::kFixedNewstyle | nbd::kNoZeroes;
    const Buffer info = join({bytes_of(Be32(5)), text_bytes("36001"), bytes_of(Be16(1)),
                              bytes_of(Be16(to_underlying(nbd::InfoType::name)))});
    const Buffer contexts =
        join({bytes_of(Be32(0)), bytes_of(Be32(1)), bytes_of(Be32(nbd::kAllocationContext.size())),
              text_bytes(nbd::kAllocationContext)});
    const Buffer requests = join(
        {nbd_request(CommandType::block_status, 100, 3000),
         nbd_request(CommandType::write, 500, 24),
         nbd_request(CommandType::write_zeroes, 100, 2000),
         nbd_request(CommandType::read, 0, kReadSize), nbd_request(CommandType::trim, 512, 1024),
         nbd_request(CommandType::flush, 0, 0), nbd_request(CommandType::disconnect, 0, 0)});
    Seeds seeds{
        join({bytes_of(flags), nbd_option(nbd::Option::structured_reply, {}),
              nbd_option(nbd::Option::list_meta_context, contexts),
              nbd_option(nbd::Option::set_meta_context, contexts),
              nbd_option(nbd::Option::go, info), requests}),
        join({bytes_of(flags), nbd_option(nbd::Option::export_name, {}), requests}),
        join({bytes_of(flags), nbd_option(nbd::Option::list, {}),
              nbd_option(nbd::Option::info, info), nbd_option(nbd::Option::go, info), requests})};
    for (const Buffer& seed : seeds) {
        check(converse(seed) > kReadSize, "a seed gets as far as reading");
    }
    return seeds;
}

}  // namespace

std::vector<Fuzzer> nbd_fuzzers() {
    return {{"nbd", run_nbd, nbd_seeds}};
}

}  // namespace twinpath::fuzz
