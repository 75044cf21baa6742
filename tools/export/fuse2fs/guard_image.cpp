#include "tools/export/fuse2fs/guard_image.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstdint>

asm(R"(
    .pushsection .rodata
    .balign 4
twinpath_guard_size: .int 1f - twinpath_guard_image
twinpath_guard_image: .incbin ")" TWINPATH_FUSE2FS_GUARD R"("
1:  .popsection
)");

extern "C" [[gnu::visibility("hidden")]] const int32_t twinpath_guard_size;
extern "C" [[gnu::visibility("hidden")]] const char twinpath_guard_image;

namespace twinpath::exports {

Result<FileDescriptor> open_guard() {
    // Through a pointer, as the compiler takes the image to be one byte long.
    const char* volatile image = &twinpath_guard_image;
    FileDescriptor library(memfd_create("twinpath-fuse2fs-guard", MFD_CLOEXEC));
    if (!library || write(library.get(), image, twinpath_guard_size) != twinpath_guard_size) {
        return system_error(errno, "cannot make a file in memory", "check the limits on memory");
    }
    return library;
}

}  // namespace twinpath::exports
