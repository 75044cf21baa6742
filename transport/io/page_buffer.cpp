#include "transport/io/page_buffer.hpp"

#include <sys/mman.h>

#include <cerrno>

namespace twinpath {

Result<PageBuffer> PageBuffer::allocate(size_t size) {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        const int cause = errno;
        return system_error(cause, "cannot allocate " + std::to_string(size) + " bytes",
                            "ask for less, or raise the memory limit");
    }
    PageBuffer buffer;
    buffer.pages_ = {static_cast<std::byte*>(pages), Unmap{size}};
    return buffer;
}

void PageBuffer::Unmap::operator()(std::byte* pages) const {
    munmap(pages, size);
}

}  // namespace twinpath
