#pragma once

#include "transport/io/bytes.hpp"

namespace twinpath::target {

// The parameter data of a report. What does not fit the buffer is counted and left out, which is
// how SCSI truncates.
class Reply {
public:
    explicit Reply(Bytes buffer) : buffer_(buffer) {}

    void append(ConstBytes bytes) {
        if (size_ < buffer_.size()) {
            const Bytes room = buffer_.subspan(size_);
            copy_bytes(bytes.first(std::min(bytes.size(), room.size())), room);
        }
        size_ += bytes.size();
    }

    template <WireLayout T>
    void put(const T& value) {
        append(bytes_of(value));
    }

    size_t size() const { return size_; }

private:
    Bytes buffer_;
    size_t size_ = 0;
};

}  // namespace twinpath::target
