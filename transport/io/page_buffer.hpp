#pragma once

#include <memory>

#include "transport/io/bytes.hpp"
#include "transport/io/result.hpp"

namespace twinpath {

// Zeroed, page-aligned memory. A page becomes resident only when it is first touched.
class PageBuffer {
public:
    PageBuffer() = default;
    static Result<PageBuffer> allocate(size_t size);

    Bytes bytes() const { return {pages_.get(), pages_ ? pages_.get_deleter().size : 0}; }

private:
    struct Unmap {
        void operator()(std::byte* pages) const;
        size_t size;
    };

    std::unique_ptr<std::byte, Unmap> pages_;
};

}  // namespace twinpath
