#include "tools/lab/verbs/rping.hpp"

#include <fmt/core.h>

#include "tools/lab/verbs/session.hpp"
#include "transport/io/text.hpp"

namespace twinpath::verbs_tools {
namespace {

using verbs::Access;
using verbs::Opcode;

constexpr uint32_t kDepth = 4;

// Every SEND is one of these. Those of the server carry no meaning.
struct Advertisement {
    Be64 address;
    Be32 key;
    Be32 length;

    verbs::RemoteAddress remote() const { return {address.get(), verbs::RKey{key.get()}}; }
};
static_assert(sizeof(Advertisement) == 16);

// The SENDs, of which one is under way at a time.
class Messenger {
public:
    explicit Messenger(Session& session) : session_(session) {}

    Result<void> prepare() {
        TWINPATH_TRY(session_.create_queues(kDepth));
        const auto buffer = session_.allocate(2 * kSize, Access::local_write);
        TWINPATH_TRY(buffer);
        buffer_ = *buffer;
        return expect_message();
    }

    Result<void> send(const Advertisement& message) {
        TWINPATH_TRY(session_.await_posted());
        store(buffer_->bytes(), kOutgoing, message);
        return session_.post(Opcode::send, buffer_->region.local(kOutgoing, kSize));
    }

    Result<Advertisement> receive() {
        const Result<uint32_t> length = session_.await_receive();
        TWINPATH_TRY(length);
        if (*length != kSize) {
            return Error{Errc::malformed,
                         fmt::format("the peer sent {} bytes where rping sends {}; check that it "
                                     "runs rping",
                                     *length, kSize)};
        }
        const Advertisement message = *load<Advertisement>(buffer_->bytes(), kIncoming);
        TWINPATH_TRY(expect_message());
        return message;
    }

private:
    static constexpr size_t kSize = sizeof(Advertisement);
    static constexpr size_t kIncoming = 0;
    static constexpr size_t kOutgoing = kSize;

    Result<void> expect_message() {
        return session_.post_receive(buffer_->region.local(kIncoming, kSize));
    }

    Session& session_;
    const Session::Buffer* buffer_ = nullptr;
};

// A C string that fills the buffer, since Linux's server sends back only up to the first NUL.
void write_ping(Bytes buffer, uint64_t number) {
    constexpr uint64_t kLetters = 26;
    std::string text = fmt::format("rdma-ping-{}: ", number);
    for (uint64_t letter = number; text.size() < buffer.size(); ++letter) {
        text += static_cast<char>('a' + letter % kLetters);
    }
    text.resize(buffer.size());
    text.back() = '\0';
    copy_bytes(text_bytes(text), buffer);
}

void count_ping(RpingReport& report, ConstBytes text, const PingHandler& on_ping) {
    ++report.pings;
    report.bytes += text.size();
    if (on_ping) {
        on_ping(text_field(text));
    }
}

Result<void> ping(Session& session, const RpingClientOptions& options, RpingReport& report) {
    Messenger messenger(session);
    TWINPATH_TRY(messenger.prepare());
    const auto source = session.allocate(options.size, Access::remote_read);
    const auto sink = session.allocate(options.size, {Access::local_write, Access::remote_write});
    TWINPATH_TRY(source);
    TWINPATH_TRY(sink);
    TWINPATH_TRY(session.connect(options.client, {}));

    while (options.count == 0 || report.pings < options.count) {
        write_ping((*source)->bytes(), report.pings);
        std::ranges::fill((*sink)->bytes(), std::byte{0xff});
        for (const Session::Buffer* buffer : {*source, *sink}) {
            const verbs::RemoteAddress remote = buffer->region.remote();
            TWINPATH_TRY(messenger.send(
                {remote.address, to_underlying(remote.key), static_cast<uint32_t>(options.size)}));
            TWINPATH_TRY(messenger.receive());
        }
        const ConstBytes sent = (*source)->bytes();
        const auto differs = std::ranges::mismatch(sent, (*sink)->bytes()).in1;
        if (differs != sent.end()) {
            return Error{Errc::io_error,
                         fmt::format("ping {} came back changed at byte {}; do not trust this path "
                                     "with data",
                                     report.pings, differs - sent.begin())};
        }
        count_ping(report, sent, options.on_ping);
    }
    return {};
}

Result<void> answer_pings(Session& session, const RpingServerOptions& options,
                          RpingReport& report) {
    const auto request = session.listen(options.server);
    TWINPATH_TRY(request);
    report.peer = (*request)->peer();
    Messenger messenger(session);
    TWINPATH_TRY(messenger.prepare());
    TWINPATH_TRY(session.accept(**request, {}));

    const Session::Buffer* text = nullptr;
    while (true) {
        const Result<Advertisement> source = messenger.receive();
        TWINPATH_TRY(source);
        const size_t size = source->length.get();
        if (size == 0 || size > (text == nullptr ? kMaxRpingSize : text->bytes().size())) {
            return Error{Errc::malformed,
                         fmt::format("the client offers a ping of {} bytes; it must keep to one "
                                     "size, from 1 byte to {}",
                                     size, format_size(kMaxRpingSize))};
        }
        if (text == nullptr) {
            const auto allocated = session.allocate(size, Access::local_write);
            TWINPATH_TRY(allocated);
            text = *allocated;
        }
        TWINPATH_TRY(
            session.post(Opcode::rdma_read, text->region.local(0, size), source->remote()));
        TWINPATH_TRY(messenger.send({}));

        const Result<Advertisement> sink = messenger.receive();
        TWINPATH_TRY(sink);
        TWINPATH_TRY(session.post(Opcode::rdma_write, text->region.local(0, size), sink->remote()));
        TWINPATH_TRY(messenger.send({}));
        count_ping(report, text->bytes().first(size), options.on_ping);
    }
}

}  // namespace

Result<RpingReport> run_rping_client(EventLoop& loop, verbs::Device& device,
                                     const RpingClientOptions& options) {
    if (options.size == 0 || options.size > kMaxRpingSize) {
        return Error{Errc::invalid_argument,
                     fmt::format("a ping cannot have {} bytes; give a size from 1 byte to {}",
                                 options.size, format_size(kMaxRpingSize))};
    }
    Session session(loop, options.client.stop_requested);
    TWINPATH_TRY(session.open(device));
    RpingReport report{.peer = options.client.server.address};
    if (const auto outcome = ping(session, options, report); !outcome && !session.was_stopped()) {
        return outcome.error();
    }
    return report;
}

Result<RpingReport> run_rping_server(EventLoop& loop, verbs::Device& device,
                                     const RpingServerOptions& options) {
    Session session(loop, options.server.stop_requested);
    TWINPATH_TRY(session.open(device));
    RpingReport report;
    if (const auto outcome = answer_pings(session, options, report);
        !outcome && !session.was_stopped() && !session.peer_has_left()) {
        return outcome.error();
    }
    return report;
}

}  // namespace twinpath::verbs_tools
