#pragma once

#include <functional>
#include <optional>

#include "transport/io/event_loop_interface.hpp"
#include "transport/io/intrusive_list.hpp"
#include "transport/io/io_requests.hpp"

namespace twinpath {

class IoBackend;

// One request at a time to the kernel, with one handler for all. Nothing is allocated per request.
// The hook is for the back end's queues.
class IoOperation : public ListHook, Pinned {
public:
    // The handler may destroy the operation, or start it again.
    using Handler = std::function<void(int result)>;

    IoOperation(EventLoop& loop, Handler handler);
    ~IoOperation() { cancel(); }

    // The request goes to the kernel at the end of this pass of the loop.
    void start(const io::Request& request);
    const io::Request& request() const { return request_; }

    // True from start() until just before the handler gets the last result.
    bool pending() const { return stage_ != Stage::idle; }
    // In the handler of io::ReceiveMessages: the buffer that was filled.
    std::optional<uint16_t> filled_buffer() const { return filled_buffer_; }

    // Blocks until the kernel has let go of the buffers. The handler is not called. Declare an
    // operation after its buffers and its descriptor, so that it is destroyed before them.
    void cancel();
    // Asks to end it early. The handler gets -ECANCELED, unless it has a result by then.
    void interrupt();

private:
    friend class IoBackend;

    enum class Stage : uint8_t { idle, under_way, ended };

    IoBackend& backend_;
    Handler handler_;
    io::Request request_;
    Stage stage_ = Stage::idle;
    std::optional<uint16_t> filled_buffer_;
};

}  // namespace twinpath
