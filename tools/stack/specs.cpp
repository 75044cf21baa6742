#include "tools/stack/specs.hpp"

#include <fmt/core.h>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::stack {
namespace {

constexpr uint32_t kMaxPriorityOrWeight = 1000;

Result<void> check_addresses(const PathSpec& path) {
    if (!path.follows_route && path.local.is_v4() != path.portal.address.is_v4()) {
        return Error{Errc::invalid_argument,
                     "a path cannot join an IPv4 and an IPv6 address; use two of a kind"};
    }
    if (path.portal.address.is_unspecified()) {
        return Error{Errc::invalid_argument, "a path needs the target's own address, not " +
                                                 path.portal.address.to_string()};
    }
    return {};
}

}  // namespace

Result<PathSpec> PathSpec::parse(std::string_view text) {
    const std::vector<std::string_view> fields = host::split_at_commas(text);
    PathSpec path{.follows_route =
                      fields.size() < 2 || fields[1].find('=') != std::string_view::npos};
    const size_t target_field = path.follows_route ? 0 : 1;
    if (!path.follows_route) {
        TWINPATH_ASSIGN(path.local, IpAddress::parse(fields[0]));
    }
    TWINPATH_ASSIGN(path.portal, Endpoint::parse(fields[target_field], srp::kDefaultServicePort));
    TWINPATH_TRY(check_addresses(path));
    for (const std::string_view setting : std::span(fields).subspan(target_field + 1)) {
        if (const auto initiator_id = host::value_of(setting, "initiator-id")) {
            TWINPATH_ASSIGN(path.settings.initiator_id, srp::PortId::parse(*initiator_id));
        } else if (const auto target_id = host::value_of(setting, "target-id")) {
            TWINPATH_ASSIGN(path.target_id, parse_target_id(*target_id));
        } else {
            TWINPATH_TRY(apply_path_setting(setting, path.settings));
        }
    }
    return path;
}

Result<void> apply_path_setting(std::string_view setting, mpio::PathSettings& settings) {
    if (const auto priority = host::value_of(setting, "priority")) {
        TWINPATH_ASSIGN(settings.priority, host::parse_number(*priority, 0, kMaxPriorityOrWeight));
    } else if (const auto weight = host::value_of(setting, "weight")) {
        TWINPATH_ASSIGN(settings.weight, host::parse_number(*weight, 1, kMaxPriorityOrWeight));
    } else {
        return Error{Errc::invalid_argument,
                     quoted_text(setting) + " is not a path setting; try priority=N or weight=N"};
    }
    return {};
}

Result<std::optional<Duration>> parse_time_or(std::string_view never, std::string_view text) {
    if (lower_case(text) == never) {
        return std::optional<Duration>();
    }
    const Result<Duration> duration = parse_duration(text);
    if (!duration) {
        return Error{Errc::invalid_argument,
                     duration.error().message + ", or " + std::string(never)};
    }
    return std::optional(*duration);
}

Result<std::string> parse_disk_name(std::string_view text) {
    constexpr size_t kShortestWwid = 8;
    constexpr std::string_view kNumbered = "-lun";
    std::string name = lower_case(text);
    const std::string wwid = name.substr(0, name.find(kNumbered));
    const bool has_good_suffix =
        wwid == name || parse_digits<uint32_t>(name.substr(wwid.size() + kNumbered.size()));
    if (wwid.size() >= kShortestWwid && has_good_suffix &&
        wwid.find_first_not_of("0123456789abcdef") == std::string::npos) {
        return name;
    }
    const Result<uint32_t> lun = host::parse_number(text, 0, UINT32_MAX);
    if (!lun) {
        return Error{Errc::invalid_argument,
                     quoted_text(text) + " is not a disk; give its LUN or its WWID"};
    }
    return std::to_string(*lun);
}

Result<mpio::DiskSettings> parse_disk_settings(std::string_view text) {
    const std::vector<std::string_view> fields = host::split_at_commas(text);
    mpio::DiskSettings disk;
    TWINPATH_ASSIGN(disk.name, parse_disk_name(fields.front()));
    for (const std::string_view setting : std::span(fields).subspan(1)) {
        if (const auto policy = host::value_of(setting, "policy")) {
            TWINPATH_ASSIGN(disk.policy, mpio::parse_policy(*policy));
        } else if (const auto timeout = host::value_of(setting, "no-path-timeout")) {
            TWINPATH_ASSIGN(disk.no_path_timeout.emplace(), parse_time_or("forever", *timeout));
        } else if (lower_case(setting) == "read-only") {
            disk.read_only = true;
        } else if (lower_case(setting) == "one-medium") {
            disk.is_one_medium = true;
        } else {
            return Error{Errc::invalid_argument, quoted_text(setting) +
                                                     " is not a disk setting; try policy=NAME, "
                                                     "no-path-timeout=T, read-only or one-medium"};
        }
    }
    return disk;
}

Result<srp::PortId> parse_target_id(std::string_view text) {
    constexpr size_t kGuidDigits = 16;
    const std::string digits(text.substr(lower_case(text).starts_with("0x") ? 2 : 0));
    if (Result<srp::PortId> doubled = srp::PortId::parse(digits + digits);
        doubled && digits.size() == kGuidDigits) {
        return doubled;
    }
    return srp::PortId::parse(text);
}

}  // namespace twinpath::stack
