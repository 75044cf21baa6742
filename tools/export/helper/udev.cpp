#include "tools/export/helper/udev.hpp"

#include <blkid.h>
#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tools/common/child_process.hpp"
#include "tools/export/block/mount_table.hpp"
#include "tools/export/helper/captured_output.hpp"
#include "tools/export/helper/device_link.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

constexpr std::string_view kPropertyFilePrefix = "udev-";
constexpr size_t kWwnDigits = 16;

std::string converted(int (*convert)(const char*, char*, size_t), const std::string& text) {
    std::string result((text.size() + 1) * sizeof("\\xff"), '\0');
    return convert(text.c_str(), result.data(), result.size()) == 0 ? result.c_str() : "";
}

// As scsi_id gives them: one to read, and one from which the text can be had back.
std::string text_properties(std::string_view key, const std::string& text) {
    // libblkid lets control characters and quotes through.
    const auto is_unsafe = [](unsigned char byte) {
        return std::iscntrl(byte) != 0 ||
               (std::ispunct(byte) != 0 && std::strchr("#+-.:=@_", byte) == nullptr);
    };
    std::string readable = text;
    std::ranges::replace_if(readable, is_unsafe, '_');
    return fmt::format("{0}={1}\n{0}_ENC={2}\n", key, converted(blkid_safe_string, readable),
                       converted(blkid_encode_string, text));
}

// Only an NAA identifier is a WWN, and not one that needs a LUN's number to be unique.
std::string wwn_properties(std::string_view wwid) {
    if (!wwid.starts_with('3') || wwid.size() <= kWwnDigits ||
        wwid.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
        return {};
    }
    return fmt::format("ID_WWN=0x{}\nID_WWN_WITH_EXTENSION=0x{}\n", wwid.substr(1, kWwnDigits),
                       wwid.substr(1));
}

}  // namespace

std::string udev_properties(const KernelDiskOptions& options) {
    return fmt::format("TWINPATH_WWID={0}\nID_SERIAL={0}\nID_SERIAL_SHORT={0}\n",
                       wwid_as_name(options.wwid)) +
           wwn_properties(options.wwid) + text_properties("ID_VENDOR", options.vendor) +
           text_properties("ID_MODEL", options.product);
}

// The file is named by the disk's sequence number. Unlike the device's name that is never used
// again, so a file that a kill has left describes no other disk.
Result<void> announce_to_udev(const KernelDiskOptions& options, dev_t device) {
    const std::string in_sys = fmt::format("/sys/dev/block/{}:{}", major(device), minor(device));
    uint64_t sequence_number = 0;
    if (!(std::ifstream(in_sys + "/diskseq") >> sequence_number)) {
        return {};  // before Linux 5.15
    }
    const std::string path =
        fmt::format("{}/{}{}", options.runtime_dir, kPropertyFilePrefix, sequence_number);
    if (!(std::ofstream(path) << udev_properties(options) << std::flush)) {
        const int cause = errno;
        return system_error(cause, "cannot describe the disk to udev in " + quoted_text(path),
                            "make room there, and export the disk again");
    }
    // A container's /sys may be read-only, but then it has no udev either.
    std::ofstream(in_sys + "/uevent") << "change";
    for (const std::string& partition : paths_matching(in_sys + "/*p[0-9]*/uevent")) {
        std::ofstream(partition) << "change";
    }
    return {};
}

void remove_udev_properties(const KernelDiskOptions& options) {
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator(options.runtime_dir, ignored)) {
        if (file.path().filename().string().starts_with(kPropertyFilePrefix)) {
            std::filesystem::remove(file, ignored);
        }
    }
}

// udev answers only when it has nothing else to read.
void let_udev_catch_up() {
    const Result<std::string> program = tools::find_program("udevadm", "/usr/bin:/bin");
    if (program && access("/run/udev/control", F_OK) == 0) {
        const CapturedOutput unread;
        std::ignore = tools::run_to_its_end({.argv = {*program, "control", "--ping", "--timeout=5"},
                                             .stdout_fd = unread.fd(),
                                             .stderr_fd = unread.fd(),
                                             .parent_death_signal = SIGKILL});
    }
}

}  // namespace twinpath::exports
