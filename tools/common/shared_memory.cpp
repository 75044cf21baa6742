#include "tools/common/shared_memory.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

namespace twinpath::tools {

Result<FileDescriptor> SharedMemory::create(const char* name, size_t size) {
    FileDescriptor memory(memfd_create(name, MFD_CLOEXEC));
    if (!memory || ftruncate(memory.get(), static_cast<off_t>(size)) < 0) {
        return system_error(errno, "cannot make shared memory",
                            "raise the limits on open files and on the size of a file");
    }
    return memory;
}

Result<SharedMemory> SharedMemory::map(const FileDescriptor& memory, size_t offset, size_t size,
                                       Residence residence) {
    if (!fits_within(offset, size, size_of(memory))) {
        return Error{Errc::malformed, "shared memory is smaller than this version expects"};
    }
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (residence == Residence::at_once ? MAP_POPULATE : 0),
                       memory.get(), static_cast<off_t>(offset));
    if (pages == MAP_FAILED) {
        return system_error(errno, "cannot map shared memory", "raise the limit on memory");
    }
    return SharedMemory(static_cast<std::byte*>(pages), size);
}

void SharedMemory::Unmap::operator()(std::byte* pages) const {
    munmap(pages, size);
}

size_t size_of(const FileDescriptor& file) {
    struct stat status{};
    fstat(file.get(), &status);
    return status.st_size;
}

}  // namespace twinpath::tools
