#pragma once

#include <vector>

#include "tools/target/backing_store.hpp"
#include "transport/io/events.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath {
class EventLoop;
}

namespace twinpath::target {

struct FileStoreOptions {
    // A missing file is created, sparse, with this size. An existing one is left as it is.
    std::optional<uint64_t> create_size;
    bool read_only = false;
};

// Whoever gives such a path hands over a file that they have open, and that may have no name.
inline bool names_a_descriptor(std::string_view path) {
    return path.starts_with("/dev/fd/") ||
           (path.starts_with("/proc/") && path.rfind('/') == path.rfind("/fd/") + 3);
}

// An open regular file or block device, which nobody else was writing, and which is locked
// against other stores and QEMU.
struct BackingFile {
    static Result<BackingFile> open(const std::string& path, const FileStoreOptions& options,
                                    events::Sink& events);

    Result<uint64_t> measure() const;

    std::string path;
    FileDescriptor data;
    // The kernel reports a writeback error once to each open file. Flushes have one of their own,
    // so that a synchronous write cannot take an error that is meant for them.
    FileDescriptor flushes;
    FileDescriptor behind_loop;  // only holds locks
    bool is_block_device = false;
    bool read_only = false;
    // The same whenever it is opened. It differs for a copy, and for a later file at this path.
    Wwid wwid;
};

constexpr size_t kMaxKeptLostRanges = 4096;

// What the next store on the same file must know.
struct StoreHistory {
    std::vector<ByteRange> lost;  // cut off the file, and not written since
    // Called with the size and the lost ranges, before anything that depends on them completes.
    std::function<void(uint64_t, std::vector<ByteRange>)> on_change;
    // Writes that were acknowledged may have been dropped.
    std::function<void()> on_sync_failure;
};

Result<std::shared_ptr<BackingStore>> make_file_store(EventLoop& loop, events::Sink& events,
                                                      BackingFile file, StoreHistory history = {});

// For TargetOptions::cache_incarnation. File stores are cached by the kernel, which outlives this
// process, so it is derived from the kernel's boot ID.
Result<uint64_t> kernel_cache_incarnation();

}  // namespace twinpath::target
