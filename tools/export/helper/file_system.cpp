#include "tools/export/helper/file_system.hpp"

#include <blkid.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <memory>

#include "tools/common/child_process.hpp"
#include "tools/export/helper/captured_output.hpp"
#include "tools/export/helper/data_search.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

constexpr off_t kXfsInProgressOffset = 126;
constexpr int kAmbivalentProbe = -2;

struct Content {
    enum class Kind { blank, file_system, other };

    Kind kind = Kind::blank;
    std::string description;  // of a file system, its type
};

struct FreeProbe {
    void operator()(blkid_probe probe) const { blkid_free_probe(probe); }
};
using Probe = std::unique_ptr<blkid_struct_probe, FreeProbe>;

Error unreadable_disk() {
    return {Errc::io_error, "cannot read the disk to see what it holds; check its paths"};
}

Result<Probe> new_probe(int device) {
    Probe probe(blkid_new_probe());
    if (!probe || blkid_probe_set_device(probe.get(), device, 0, 0) != 0) {
        return unreadable_disk();
    }
    blkid_probe_set_superblocks_flags(probe.get(),
                                      BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE | BLKID_SUBLKS_MAGIC);
    blkid_probe_enable_partitions(probe.get(), 1);
    blkid_probe_set_partitions_flags(probe.get(), BLKID_PARTS_MAGIC);
    return probe;
}

std::string probed_value(const Probe& probe, const char* name) {
    const char* value = nullptr;
    return blkid_probe_lookup_value(probe.get(), name, &value, nullptr) == 0 ? value : "";
}

bool has_partitions(const Probe& probe) {
    blkid_partlist partitions = blkid_probe_get_partitions(probe.get());
    return partitions != nullptr && blkid_partlist_numof_partitions(partitions) > 0;
}

// mkfs.xfs writes its signature first, with this mark. mkfs.ext4 writes its signature last.
bool is_unfinished_xfs(const OpenDisk& device) {
    char in_progress = 0;
    return pread(device.fd, &in_progress, 1, kXfsInProgressOffset) == 1 && in_progress != 0;
}

Content judge_signature(const OpenDisk& device, const Probe& probe, const std::string& type) {
    if (probed_value(probe, "USAGE") != "filesystem") {
        return {Content::Kind::other, type + " at its start or end"};
    }
    if (type == "xfs" && is_unfinished_xfs(device)) {
        return {Content::Kind::other, "an xfs whose formatting was interrupted"};
    }
    // Mounting what is left of an older file system would write over the partitions.
    if (type != "iso9660" && has_partitions(probe)) {
        return {Content::Kind::other, "both a partition table and the signature of " + type};
    }
    return {Content::Kind::file_system, type};
}

Result<Content> search_for_data(const OpenDisk& device, uint64_t disk_size) {
    const Result<std::optional<uint64_t>> found = find_data(device.path, disk_size);
    if (!found) {
        return Error{Errc::io_error,
                     "cannot tell whether the disk is blank: " + found.error().message +
                         "; check its paths and its target"};
    }
    if (!*found) {
        return Content{};
    }
    return Content{Content::Kind::other,
                   fmt::format("data of an unknown kind at byte {} (perhaps a damaged or half-made "
                               "file system)",
                               **found)};
}

Result<Content> inspect(const OpenDisk& device, uint64_t disk_size) {
    const Result<Probe> probe = new_probe(device.fd);
    TWINPATH_TRY(probe);
    const int found = blkid_do_safeprobe(probe->get());
    if (found == kAmbivalentProbe) {
        return Content{Content::Kind::other, "several signatures"};
    }
    if (found < 0) {
        return unreadable_disk();
    }
    if (const std::string type = probed_value(*probe, "TYPE"); !type.empty()) {
        return judge_signature(device, *probe, type);
    }
    if (found == 0) {
        return Content{Content::Kind::other, "a partition table at its start or end"};
    }
    return search_for_data(device, disk_size);
}

// A signature that mkfs happens to leave would make the disk ambiguous from then on.
Result<void> wipe_signatures(const OpenDisk& device) {
    const FileDescriptor for_writing(open(device.path.c_str(), O_RDWR | O_CLOEXEC));
    if (!for_writing) {
        const int cause = errno;
        return system_error(cause, "cannot open the disk for writing", "check its paths");
    }
    const Result<Probe> probe = new_probe(for_writing.get());
    TWINPATH_TRY(probe);
    while (blkid_do_probe(probe->get()) == 0) {
        if (blkid_do_wipe(probe->get(), 0) != 0) {
            return Error{Errc::io_error, "cannot erase what the disk holds; check its paths"};
        }
    }
    return {};
}

Result<void> run_mkfs(const OpenDisk& device, const std::string& type, BlockDriver driver) {
    Result<std::vector<std::string>> command = mkfs_command(type);
    TWINPATH_TRY(command);
    if (driver == BlockDriver::fuse2fs) {
        command->back() += fmt::format(",root_owner={}:{}", geteuid(), getegid());
    }
    command->push_back(device.path);
    const FileDescriptor no_input(open("/dev/null", O_RDONLY | O_CLOEXEC));
    const CapturedOutput output;
    // mkfs holds the device too. Else, if we were killed, its name could pass to another disk.
    const Result<int> status = tools::run_to_its_end({.argv = *std::move(command),
                                                      .stdin_fd = no_input.get(),
                                                      .stdout_fd = output.fd(),
                                                      .stderr_fd = output.fd(),
                                                      .kept_fd = device.fd,
                                                      .parent_death_signal = SIGKILL});
    TWINPATH_TRY(status);
    if (*status != 0) {
        return Error{Errc::io_error,
                     fmt::format("mkfs.{} failed: {}; check the disk's size and its paths", type,
                                 output.in_one_line())};
    }
    return {};
}

Result<std::string> format_disk(const OpenDisk& device, const std::string& type,
                                const KernelDiskOptions& options) {
    if (options.geometry.read_only) {
        return Error{Errc::permission_denied,
                     "cannot format a read-only disk; attach it for writing"};
    }
    log::info("formatting {}, of {}, as {}: {}", options.disk_name,
              format_size(options.geometry.size), type,
              options.overwrite ? "--overwrite was given" : "no data was found on it");
    TWINPATH_TRY(wipe_signatures(device));
    TWINPATH_TRY(run_mkfs(device, type, options.driver));
    return type;
}

}  // namespace

Result<std::vector<std::string>> mkfs_command(const std::string& type) {
    if (type != "ext4" && type != "xfs") {
        return Error{Errc::invalid_argument, "cannot make a file system of type " +
                                                 quoted_text(type) + "; use ext4 or xfs"};
    }
    const bool ext4 = type == "ext4";
    const Result<std::string> program = tools::find_program("mkfs." + type, "/usr/sbin:/sbin");
    if (!program) {
        return Error{Errc::not_found, fmt::format("cannot find mkfs.{}; install {}", type,
                                                  ext4 ? "e2fsprogs" : "xfsprogs")};
    }
    // No discard: on a large disk it takes long, and a blank one has nothing to give back.
    if (ext4) {
        return std::vector<std::string>{*program, "-q", "-F", "-E", "nodiscard"};
    }
    return std::vector<std::string>{*program, "-q", "-f", "-K"};
}

Result<std::string> prepare_file_system(const OpenDisk& device, const KernelDiskOptions& options) {
    if (options.mkfs && options.overwrite) {
        return format_disk(device, *options.mkfs, options);
    }
    const Result<Content> content = inspect(device, options.geometry.size);
    TWINPATH_TRY(content);
    switch (content->kind) {
        case Content::Kind::blank:
            if (options.mkfs) {
                return format_disk(device, *options.mkfs, options);
            }
            return Error{Errc::not_found, "the disk is blank; add --mkfs ext4 to format it"};
        case Content::Kind::file_system:
            if (!options.mkfs || options.mkfs == content->description) {
                return content->description;
            }
            return Error{
                Errc::in_use,
                fmt::format("{} holds {}, not {}; leave out --mkfs to mount it, or add "
                            "--overwrite to destroy it",
                            options.disk_name, printable(content->description), *options.mkfs)};
        case Content::Kind::other:
            break;
    }
    if (options.mkfs) {
        return Error{
            Errc::in_use,
            fmt::format("{} is not blank, it holds {}; look at it with --block, or add "
                        "--overwrite to destroy that and format it as {}",
                        options.disk_name, printable(content->description), *options.mkfs)};
    }
    return Error{Errc::unsupported,
                 fmt::format("{} holds {}, which cannot be mounted; use --block, or --mkfs "
                             "with --overwrite to destroy it",
                             options.disk_name, printable(content->description))};
}

void warn_of_hidden_files(const std::string& mount_dir) {
    std::error_code unreadable;
    if (!std::filesystem::is_empty(mount_dir, unreadable) && !unreadable) {
        log::warning("the mount hides what is in {}", quoted_text(mount_dir));
    }
}

}  // namespace twinpath::exports
