// bare-fuse IMAGE FILE: shows IMAGE at FILE, doing the least that a FUSE server can. It is what
// `compare` measures Twinpath's block device against.

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>

namespace {

std::span<char> image;

std::span<char> part_at(off_t offset, size_t size) {
    const std::span<char> rest = image.subspan(std::min<size_t>(offset, image.size()));
    return rest.first(std::min(size, rest.size()));
}

fuse_lowlevel_ops operations() {
    fuse_lowlevel_ops served{};
    served.getattr = [](fuse_req_t request, fuse_ino_t inode, fuse_file_info*) {
        const struct stat status{.st_ino = inode,
                                 .st_mode = S_IFREG | S_IRUSR | S_IWUSR,
                                 .st_size = static_cast<off_t>(image.size())};
        fuse_reply_attr(request, &status, 1);
    };
    served.open = [](fuse_req_t request, fuse_ino_t, fuse_file_info* file) {
        file->direct_io = 1;
        fuse_reply_open(request, file);
    };
    served.read = [](fuse_req_t request, fuse_ino_t, size_t size, off_t offset, fuse_file_info*) {
        const std::span<char> part = part_at(offset, size);
        fuse_reply_buf(request, part.data(), part.size());
    };
    served.write = [](fuse_req_t request, fuse_ino_t, const char* data, size_t size, off_t offset,
                      fuse_file_info*) {
        const std::span<char> part = part_at(offset, size);
        std::memcpy(part.data(), data, part.size());
        fuse_reply_write(request, part.size());
    };
    // As many as Twinpath takes.
    served.init = [](void*, fuse_conn_info* terms) {
        terms->max_background = terms->congestion_threshold = 64;
    };
    return served;
}

bool map_image(const char* path) {
    const int file = open(path, O_RDWR | O_CLOEXEC);
    struct stat status{};
    void* memory = fstat(file, &status) == 0
                       ? mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    image = {static_cast<char*>(memory), static_cast<size_t>(status.st_size)};
    return memory != MAP_FAILED;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3 || !map_image(argv[1])) {
        std::perror("bare-fuse IMAGE FILE");
        return 1;
    }
    fuse_args arguments{.argc = 1, .argv = argv};
    const fuse_lowlevel_ops served = operations();
    fuse_session* session = fuse_session_new(&arguments, &served, sizeof(served), nullptr);
    if (session == nullptr || fuse_set_signal_handlers(session) != 0 ||
        fuse_session_mount(session, argv[2]) != 0) {
        return 1;
    }
    fuse_session_loop(session);
    fuse_session_unmount(session);
    return 0;
}
