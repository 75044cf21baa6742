#include <fmt/core.h>
#include <libnbd.h>

#include "tools/lab/check/medium.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr Duration kConnectPatience = 10s;
constexpr int kConnectPollMilliseconds = 100;

class NbdMedium final : public Medium {
public:
    explicit NbdMedium(std::string uri) : uri_(std::move(uri)) {}

    Result<void> connect() {
        // It is the user's own URI, so it may name the files of a TLS key.
        if (!handle_ || nbd_set_uri_allow_local_file(nbd(), true) != 0 ||
            nbd_aio_connect_uri(nbd(), uri_.c_str()) != 0) {
            return cannot_connect(last_error());
        }
        const auto deadline = std::chrono::steady_clock::now() + kConnectPatience;
        while (nbd_aio_is_connecting(nbd()) != 0) {
            if (nbd_poll(nbd(), kConnectPollMilliseconds) < 0) {
                return cannot_connect(last_error());
            }
            if (std::chrono::steady_clock::now() > deadline) {
                return cannot_connect("no answer in " + format_duration(kConnectPatience));
            }
        }
        if (nbd_aio_is_ready(nbd()) == 0) {
            return cannot_connect("the server refused");
        }
        if (nbd_is_read_only(nbd()) != 0) {
            return Error{Errc::permission_denied,
                         quoted_text(uri_) + " is read-only; the check needs to write"};
        }
        return {};
    }

    ~NbdMedium() override {
        if (handle_ && nbd_aio_is_ready(nbd()) != 0) {
            nbd_aio_disconnect(nbd(), 0);
        }
    }

    Traits traits() const override {
        Traits traits{.size = static_cast<uint64_t>(std::max<int64_t>(nbd_get_size(nbd()), 0)),
                      .can_trim = nbd_can_trim(nbd()) == 1,
                      .can_flush = nbd_can_flush(nbd()) == 1};
        if (const int64_t smallest = nbd_get_block_size(nbd(), LIBNBD_SIZE_MINIMUM); smallest > 0) {
            traits.block_size = smallest;
        }
        if (const int64_t largest = nbd_get_block_size(nbd(), LIBNBD_SIZE_MAXIMUM); largest > 0) {
            traits.largest_transfer = largest;
        }
        return traits;
    }

    Result<void> submit(Transfer& transfer) override { return checked(start(transfer) >= 0); }

    Result<void> wait(Duration limit) override {
        if (nbd_aio_in_flight(nbd()) == 0) {
            return {};
        }
        const int polled = nbd_poll(nbd(), static_cast<int>(limit / 1ms));
        return checked(polled >= 0 || nbd_get_errno() == EINTR);
    }

private:
    static int on_complete(void* transfer, int* error) {
        static_cast<Transfer*>(transfer)->error = *error;
        return 1;  // retires the command
    }

    static std::string last_error() {
        const char* message = nbd_get_error();
        return message != nullptr ? printable(message) : "the server has closed it";
    }

    nbd_handle* nbd() const { return handle_.get(); }

    int64_t start(Transfer& transfer) {
        const nbd_completion_callback done{.callback = on_complete, .user_data = &transfer};
        const Bytes data = transfer.data;
        switch (transfer.kind) {
            case Transfer::Kind::read:
                return nbd_aio_pread(nbd(), data.data(), data.size(), transfer.offset, done, 0);
            case Transfer::Kind::write:
                return nbd_aio_pwrite(nbd(), data.data(), data.size(), transfer.offset, done, 0);
            case Transfer::Kind::trim:
                return nbd_aio_trim(nbd(), data.size(), transfer.offset, done, 0);
            case Transfer::Kind::flush:
                break;
        }
        return nbd_aio_flush(nbd(), done, 0);
    }

    Result<void> checked(bool succeeded) const {
        if (succeeded && nbd_aio_is_closed(nbd()) == 0 && nbd_aio_is_dead(nbd()) == 0) {
            return {};
        }
        return Error{Errc::unreachable, "the NBD connection is lost: " + last_error()};
    }

    Error cannot_connect(const std::string& cause) const {
        return {Errc::unreachable,
                fmt::format("cannot connect to {}: {}; check the server, and that the URI is like "
                            "nbd+unix:///?socket=FILE or nbd://HOST",
                            quoted_text(uri_), cause)};
    }

    std::string uri_;
    std::unique_ptr<nbd_handle, decltype(&nbd_close)> handle_{nbd_create(), nbd_close};
};

}  // namespace

Result<std::unique_ptr<Medium>> open_nbd(const std::string& uri) {
    auto medium = std::make_unique<NbdMedium>(uri);
    TWINPATH_TRY(medium->connect());
    return medium;
}

}  // namespace twinpath::lab
