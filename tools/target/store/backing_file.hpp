#pragma once

#include "tools/target/backing_store.hpp"
#include "transport/io/file_descriptor.hpp"

namespace twinpath::target {

// An open and locked regular file or block device.
struct BackingFile {
    static Result<BackingFile> open(const std::string& path, const FileStoreOptions& options);

    Result<uint64_t> measure() const;

    std::string path;
    FileDescriptor data;
    // The kernel reports a writeback error once to each open file. Flushes have one of their own,
    // so that a synchronous write cannot take an error that is meant for them.
    FileDescriptor flushes;
    bool is_block_device = false;
    bool read_only = false;
    Wwid wwid;
};

}  // namespace twinpath::target
