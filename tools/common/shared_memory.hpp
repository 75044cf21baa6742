#pragma once

#include <memory>

#include "transport/io/bytes.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::tools {

// A mapping of memory that lasts as long as any process has its descriptor.
class SharedMemory {
public:
    enum class Residence { on_demand, at_once };

    // Zeroed memory. `name` shows in /proc.
    static Result<FileDescriptor> create(const char* name, size_t size);
    // Refuses what lies past the end.
    static Result<SharedMemory> map(const FileDescriptor& memory, size_t offset, size_t size,
                                    Residence residence);

    Bytes bytes() const { return {pages_.get(), pages_.get_deleter().size}; }

private:
    struct Unmap {
        void operator()(std::byte* pages) const;
        size_t size;
    };

    SharedMemory(std::byte* pages, size_t size) : pages_(pages, Unmap{size}) {}

    std::unique_ptr<std::byte, Unmap> pages_;
};

size_t size_of(const FileDescriptor& file);

}  // namespace twinpath::tools
