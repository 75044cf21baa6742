#include "tools/export/block/mount_table.hpp"

#include <fmt/core.h>
#include <glob.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <fstream>
#include <set>
#include <sstream>

#include "transport/io/files.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

// The kernel writes white space and backslashes in a path as \ooo.
std::string unescape(std::string_view field) {
    constexpr size_t kDigits = 3;
    constexpr int kOctal = 8;
    std::string text;
    for (size_t i = 0; i < field.size(); ++i) {
        auto character = static_cast<unsigned char>(field[i]);
        if (character == '\\' && i + kDigits < field.size()) {
            const char* digits = &field[i + 1];
            std::from_chars(digits, digits + kDigits, character, kOctal);
            i += kDigits;
        }
        text += static_cast<char>(character);
    }
    return text;
}

// "36 35 7:0 / /mnt rw,noatime shared:1 - ext4 /dev/loop0 rw"
MountEntry parse_mount(const std::string& line) {
    std::istringstream fields(line);
    MountEntry entry;
    unsigned major_number = 0;
    unsigned minor_number = 0;
    char colon = 0;
    std::string root;
    std::string path;
    fields >> entry.id >> entry.parent_id >> major_number >> colon >> minor_number >> root >> path;
    entry.device = makedev(major_number, minor_number);
    entry.path = unescape(path);
    for (std::string field; fields >> field;) {
        if (field == "-") {
            fields >> entry.type >> entry.source;
            entry.source = unescape(entry.source);
            break;
        }
    }
    return entry;
}

std::vector<MountEntry> mounts_seen_by(const std::string& process) {
    std::vector<MountEntry> table;
    std::ifstream file("/proc/" + process + "/mountinfo");
    for (std::string line; std::getline(file, line);) {
        table.push_back(parse_mount(line));
    }
    return table;
}

std::vector<std::string> other_processes() {
    std::vector<std::string> ids = paths_matching("/proc/[0-9]*");
    for (std::string& id : ids) {
        id.erase(0, id.rfind('/') + 1);
    }
    std::erase(ids, read_link("/proc/self"));
    return ids;
}

// The directory in /sys of the device, or of the disk that it is a partition of.
std::string disk_directory(dev_t device) {
    const std::string own = fmt::format("/sys/dev/block/{}:{}/", major(device), minor(device));
    return access((own + "partition").c_str(), F_OK) == 0 ? own + "../" : own;
}

bool lies_on(dev_t device, dev_t disk) {
    return device == disk ||
           (major(device) != 0 && read_first_line(disk_directory(device) + "dev") ==
                                      fmt::format("{}:{}", major(disk), minor(disk)));
}

std::optional<std::string> mount_seen_by(const std::string& process, dev_t device) {
    const std::vector<MountEntry> table = mounts_seen_by(process);
    const auto found = std::ranges::find_if(
        table, [&](const MountEntry& entry) { return lies_on(entry.device, device); });
    return found == table.end() ? std::nullopt : std::optional(quoted_text(found->path));
}

// Those with a descriptor, or a working directory, whose path matches.
template <typename Predicate>
std::vector<std::string> processes_using(const Predicate& matches) {
    std::vector<std::string> processes = other_processes();
    std::erase_if(processes, [&](const std::string& process) {
        std::vector<std::string> links = paths_matching("/proc/" + process + "/fd/*");
        links.push_back("/proc/" + process + "/cwd");
        return std::ranges::none_of(links, matches, read_link);
    });
    return processes;
}

std::optional<std::string> first_of(const std::vector<std::string>& processes) {
    return processes.empty() ? std::nullopt : std::optional(processes.front());
}

}  // namespace

std::vector<MountEntry> read_mount_table() {
    return mounts_seen_by("self");
}

std::optional<std::string> find_mount_anywhere(dev_t device) {
    if (std::optional<std::string> place = mount_seen_by("self", device)) {
        return place;
    }
    std::set<std::string> namespaces{read_link("/proc/self/ns/mnt")};
    for (const std::string& process : other_processes()) {
        if (!namespaces.insert(read_link("/proc/" + process + "/ns/mnt")).second) {
            continue;
        }
        if (const std::optional<std::string> place = mount_seen_by(process, device)) {
            return fmt::format("{} in the mount namespace of process {}", *place, process);
        }
    }
    return std::nullopt;
}

std::vector<std::string> find_openers(const std::string& file) {
    return processes_using([&](const std::string& path) {
        return path == file || (file.starts_with("/dev/") && path.starts_with(file + 'p'));
    });
}

std::optional<std::string> find_opener(const std::string& file) {
    return first_of(find_openers(file));
}

std::optional<std::string> find_user_of_directory(const std::string& directory) {
    return first_of(processes_using(
        [&](const std::string& path) { return (path + '/').starts_with(directory + '/'); }));
}

std::optional<MountEntry> top_mount_at(const std::string& path) {
    std::vector<MountEntry> stack = read_mount_table();
    std::erase_if(stack, [&](const MountEntry& entry) { return entry.path != path; });
    for (auto entry = stack.rbegin(); entry != stack.rend(); ++entry) {
        const auto covers_it = [&](const MountEntry& other) {
            return other.parent_id == entry->id && other.id != entry->id;
        };
        if (std::ranges::none_of(stack, covers_it)) {
            return *entry;
        }
    }
    return std::nullopt;
}

std::string loop_backing_file(dev_t device) {
    return read_first_line(disk_directory(device) + "loop/backing_file");
}

std::string read_link(const std::string& path) {
    std::array<char, PATH_MAX> target{};
    const ssize_t size = readlink(path.c_str(), target.data(), target.size());
    return {target.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

Result<std::string> path_of(const FileDescriptor& file) {
    std::string path = read_link(fmt::format("/proc/self/fd/{}", file.get()));
    if (path.empty()) {
        return Error{Errc::not_found, "cannot read /proc/self/fd; mount /proc"};
    }
    return path;
}

std::vector<std::string> paths_matching(const std::string& pattern) {
    std::vector<std::string> paths;
    glob_t found{};
    if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
        paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    }
    globfree(&found);
    return paths;
}

}  // namespace twinpath::exports
