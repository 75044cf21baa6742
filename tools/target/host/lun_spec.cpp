#include "tools/target/host/lun_spec.hpp"

#include <sys/stat.h>

#include <set>

#include "tools/host/settings.hpp"
#include "transport/io/spelling.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {
namespace {

constexpr std::string_view kInMemory = "mem:";

std::string nearest_setting(std::string_view setting) {
    static const std::vector<std::string> names{"size", "block-size", "read-only",
                                                "wwid", "number",     "allow"};
    const std::string key = lower_case(host::without_spaces(setting.substr(0, setting.find('='))));
    return did_you_mean(key == "ro" ? "read-only" : key, names);
}

Error not_a_lun_setting(std::string_view setting) {
    return {Errc::invalid_argument, quoted_text(setting) +
                                        " is not a LUN setting, which is ,size=SIZE ,block-size=N "
                                        ",read-only ,wwid=WWID ,number=N or ,allow=IP|ID" +
                                        nearest_setting(setting)};
}

bool is_present(std::string_view path) {
    struct stat status{};
    return lstat(std::string(path).c_str(), &status) == 0;
}

// A slip must not become the name of a new, blank and writable disk.
Result<void> check_file_name(std::string_view path) {
    if (is_present(path)) {
        return {};
    }
    // Directories that exist may be called anything.
    const size_t slash = path.rfind('/');
    const bool has_directory = slash != std::string_view::npos && is_present(path.substr(0, slash));
    const std::string_view name = has_directory ? path.substr(slash + 1) : path;
    if (const size_t comma = name.rfind(','); comma != std::string_view::npos) {
        return not_a_lun_setting(host::without_spaces(name.substr(comma + 1)));
    }
    const size_t separator = name.substr(0, name.find('=')).find_last_of(" ;:");
    const std::string_view tail = name.substr(separator + 1);
    const bool is_parted = separator != std::string_view::npos;
    if (name.find('=') != std::string_view::npos ||
        (is_parted &&
         (!nearest_setting(tail).empty() || (name[separator] == ':' && parse_size(tail))))) {
        return Error{Errc::invalid_argument,
                     "there is no file " + quoted_text(path) +
                         ", and none is made with such a name; write FILE,SETTING or mem:SIZE"};
    }
    return {};
}

// False if it is no setting.
Result<bool> apply_lun_setting(std::string_view setting, LunSpec& lun) {
    if (const auto size = host::value_of(setting, "size")) {
        TWINPATH_ASSIGN(lun.size, parse_size(*size));
    } else if (const auto block_size = host::value_of(setting, "block-size")) {
        TWINPATH_ASSIGN(lun.options.block_size, parse_block_size(*block_size));
    } else if (const auto wwid = host::value_of(setting, "wwid")) {
        if (lun.wwid) {
            return Error{Errc::invalid_argument, "the LUN's wwid is given twice; keep one"};
        }
        TWINPATH_ASSIGN(lun.wwid, Wwid::parse(*wwid));
    } else if (const auto number = host::value_of(setting, "number")) {
        if (lun.number) {
            return Error{Errc::invalid_argument, "the LUN's number is given twice; keep one"};
        }
        TWINPATH_ASSIGN(lun.number, host::parse_number(*number, 0, kMaxLunNumber));
    } else if (const auto entry = host::value_of(setting, "allow")) {
        TWINPATH_TRY(lun.options.allowed.add(*entry));
    } else if (lower_case(setting) == "read-only") {
        lun.options.read_only = true;
    } else {
        return false;
    }
    return true;
}

}  // namespace

Result<uint32_t> parse_block_size(std::string_view text) {
    const Result<uint64_t> size = parse_size(text);
    if (!size || (*size != 512 && *size != 4096)) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) + " is not a block size; choose 512 or 4096"};
    }
    return static_cast<uint32_t>(*size);
}

Result<LunSpec> LunSpec::parse(std::string_view text, const LunSpec& defaults) {
    LunSpec lun = defaults;
    // From the end, and only what is a setting: a file's name may have commas of its own.
    size_t comma = text.rfind(',');
    for (; comma != std::string_view::npos; comma = text.rfind(',')) {
        const Result<bool> applied =
            apply_lun_setting(host::without_spaces(text.substr(comma + 1)), lun);
        TWINPATH_TRY(applied);
        if (!*applied) {
            break;
        }
        text = host::without_spaces(text.substr(0, comma));
    }
    if (text.empty()) {
        return Error{Errc::invalid_argument, "a LUN needs a name; give a file or mem:SIZE"};
    }
    if (!lower_case(text).starts_with(kInMemory)) {
        TWINPATH_TRY(check_file_name(text));
        lun.file = text;
        return lun;
    }
    if (comma != std::string_view::npos) {
        return not_a_lun_setting(host::without_spaces(text.substr(comma + 1)));
    }
    if (lun.wwid) {
        return Error{Errc::invalid_argument,
                     "a mem: LUN is blank at each start, so it must not keep a wwid; use a file"};
    }
    TWINPATH_ASSIGN(lun.size, parse_size(host::without_spaces(text.substr(kInMemory.size()))));
    return lun;
}

Result<void> number_luns(std::span<LunSpec> luns) {
    std::set<uint32_t> taken;
    for (const LunSpec& lun : luns) {
        if (lun.number && !taken.insert(*lun.number).second) {
            return Error{
                Errc::invalid_argument,
                "two LUNs have the number " + std::to_string(*lun.number) + "; give each its own"};
        }
    }
    for (uint32_t place = 0; place < luns.size(); ++place) {
        if (!luns[place].number && taken.insert(place).second) {
            luns[place].number = place;
        }
    }
    uint32_t next = 0;
    for (LunSpec& lun : luns) {
        for (; !lun.number; ++next) {
            if (taken.insert(next).second) {
                lun.number = next;
            }
        }
    }
    return {};
}

}  // namespace twinpath::target
