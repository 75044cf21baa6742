#include "tools/target/host/lun_files.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/target/options.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {
namespace {

using Fields = nlohmann::json;

constexpr uint64_t kLunFileVersion = 1;

struct Damaged : std::exception {};

void insist(bool holds) {
    if (!holds) {
        throw Damaged();
    }
}

template <typename T>
T valid(Result<T> result) {
    insist(static_cast<bool>(result));
    return *std::move(result);
}

uint64_t number_up_to(uint64_t limit, const Fields& value) {
    insist(value.is_number_unsigned() && value.get<uint64_t>() <= limit);
    return value.get<uint64_t>();
}

const Fields& list_at(const Fields& fields, const char* name, size_t limit) {
    const Fields& list = fields.at(name);
    insist(list.is_array() && list.size() <= limit);
    return list;
}

// A path is any bytes, and JSON only text. So % and all but ASCII become %XX.
std::string escaped(std::string_view path) {
    std::string text;
    for (const char character : path) {
        const auto byte = static_cast<uint8_t>(character);
        text +=
            byte == '%' || byte > '~' ? fmt::format("%{:02x}", byte) : std::string(1, character);
    }
    return text;
}

std::string unescaped(const std::string& text) {
    std::string path;
    for (size_t at = 0; at < text.size(); ++at) {
        if (text[at] != '%') {
            path += text[at];
            continue;
        }
        const std::optional<uint8_t> byte = parse_digits<uint8_t>(text.substr(at + 1, 2), 16);
        insist(byte.has_value());
        path += static_cast<char>(*byte);
        at += 2;
    }
    return path;
}

template <typename Record>
Result<Record> parse_versioned(std::string_view text, Record (*read)(const Fields&)) {
    const Error damaged{Errc::malformed, "is damaged"};
    try {
        const Fields fields = Fields::parse(text);
        const uint64_t version = number_up_to(UINT64_MAX, fields.at("version"));
        if (version > kLunFileVersion) {
            return Error{Errc::unsupported, "is from a later Twinpath"};
        }
        insist(version == kLunFileVersion);
        return read(fields);
    } catch (const Fields::exception&) {
        return damaged;
    } catch (const Damaged&) {
        return damaged;
    }
}

ImageRecord read_image(const Fields& fields) {
    ImageRecord record{.path = unescaped(fields.at("path")),
                       .mount_point = unescaped(fields.at("mount_point")),
                       .noted_at = number_up_to(UINT64_MAX, fields.at("noted_at")),
                       .wwid = valid(Wwid::parse(fields.at("wwid").get<std::string>())),
                       .size = number_up_to(INT64_MAX, fields.at("size"))};
    for (const Fields& pair : list_at(fields, "lost", kMaxKeptLostRanges)) {
        const ByteRange range{number_up_to(record.size, pair.at(0)),
                              number_up_to(record.size, pair.at(1))};
        insist(range.start < range.end);
        record.lost.push_back(range);
    }
    return record;
}

ReservationState read_state(const Fields& fields) {
    ReservationState state{
        .generation = static_cast<uint32_t>(number_up_to(UINT32_MAX, fields.at("generation"))),
        .was_asked_to_persist = fields.at("aptpl").get<bool>()};
    size_t holders = 0;
    for (const Fields& entry : list_at(fields, "registrations", kMaxRegistrations)) {
        const Registrant nexus{valid(srp::PortId::parse(entry.at("initiator").get<std::string>())),
                               valid(IpAddress::parse(entry.at("target").get<std::string>()))};
        const uint64_t key =
            parse_digits<uint64_t>(entry.at("key").get<std::string>(), 16).value_or(0);
        insist(key != 0 && state.keys.emplace(nexus, key).second);
        if (entry.value("holder", false)) {
            state.holder = nexus;
            ++holders;
        }
    }
    if (const uint64_t type = number_up_to(UINT8_MAX, fields.at("type")); type != 0) {
        state.type = static_cast<scsi::ReservationType>(type);
        insist(is_valid(*state.type) && !state.keys.empty());
    }
    insist(holders == (state.type && !is_held_by_all_registrants(*state.type) ? 1 : 0));
    return state;
}

ReservationRecord read_reservations(const Fields& fields) {
    ReservationRecord record{.wwid = valid(Wwid::parse(fields.at("wwid").get<std::string>())),
                             .image = unescaped(fields.at("image")),
                             .sequence = number_up_to(INT64_MAX, fields.at("sequence"))};
    if (!fields.at("state").is_null()) {
        record.state = read_state(fields.at("state"));
    }
    return record;
}

Fields fields_of(const ReservationState& state) {
    const bool has_one_holder = state.type && !is_held_by_all_registrants(*state.type);
    Fields registrations = Fields::array();
    for (const auto& [nexus, key] : state.keys) {
        registrations.push_back({{"initiator", nexus.initiator.to_string()},
                                 {"target", nexus.target.to_string()},
                                 {"key", fmt::format("{:x}", key)}});
        if (has_one_holder && nexus == state.holder) {
            registrations.back()["holder"] = true;
        }
    }
    return {{"generation", state.generation},
            {"aptpl", state.was_asked_to_persist},
            {"type", state.type ? to_underlying(*state.type) : 0},
            {"registrations", registrations}};
}

LunRecord read_lun(const Fields& fields) {
    LunRecord lun{
        .file = unescaped(fields.at("file")),
        .memory_size = number_up_to(INT64_MAX, fields.at("memory_size")),
        .block_size = static_cast<uint32_t>(number_up_to(UINT16_MAX, fields.at("block_size"))),
        .read_only = fields.at("read_only").get<bool>()};
    if (!fields.at("wwid").is_null()) {
        lun.wwid = valid(Wwid::parse(fields.at("wwid").get<std::string>()));
    }
    for (const Fields& entry : fields.value("allow", std::vector<Fields>())) {
        insist(static_cast<bool>(lun.allowed.add(entry.get<std::string>())));
    }
    insist(lun.file.empty() || lun.file.starts_with('/'));
    return lun;
}

LunChanges read_changes(const Fields& fields) {
    const auto number_of = [](const Fields& entry) {
        return static_cast<uint32_t>(number_up_to(kMaxLunNumber, entry.at("number")));
    };
    LunChanges changes;
    for (const Fields& entry : list_at(fields, "given", kMaxLunNumber + 1)) {
        changes.given[number_of(entry)] = read_lun(entry.at("lun"));
    }
    for (const Fields& entry : list_at(fields, "changed", kMaxLunNumber + 1)) {
        const Fields& lun = entry.at("lun");
        changes.changed[number_of(entry)] =
            lun.is_null() ? std::nullopt : std::optional(read_lun(lun));
    }
    return changes;
}

Fields entry_of(uint32_t number, const std::optional<LunRecord>& lun) {
    Fields entry{{"number", number}, {"lun", nullptr}};
    if (lun) {
        entry["lun"] = {{"file", escaped(lun->file)},
                        {"memory_size", lun->memory_size},
                        {"block_size", lun->block_size},
                        {"read_only", lun->read_only},
                        {"wwid", lun->wwid ? Fields(lun->wwid->as_shown()) : Fields()},
                        {"allow", lun->allowed.entries()}};
    }
    return entry;
}

}  // namespace

std::string text_of(const LunChanges& changes) {
    Fields fields{
        {"version", kLunFileVersion}, {"given", Fields::array()}, {"changed", Fields::array()}};
    for (const auto& [number, lun] : changes.given) {
        fields["given"].push_back(entry_of(number, lun));
    }
    for (const auto& [number, lun] : changes.changed) {
        fields["changed"].push_back(entry_of(number, lun));
    }
    return fields.dump() + "\n";
}

Result<LunChanges> parse_lun_changes(std::string_view text) {
    return parse_versioned(text, read_changes);
}

std::string text_of(const ImageRecord& record) {
    Fields lost = Fields::array();
    for (const ByteRange range : record.lost) {
        lost.push_back({range.start, range.end});
    }
    const Fields fields{{"version", kLunFileVersion},
                        {"path", escaped(record.path)},
                        {"mount_point", escaped(record.mount_point)},
                        {"noted_at", record.noted_at},
                        {"wwid", record.wwid.as_shown()},
                        {"size", record.size},
                        {"lost", lost}};
    return fields.dump() + "\n";
}

std::string text_of(const ReservationRecord& record) {
    const Fields fields{{"version", kLunFileVersion},
                        {"wwid", record.wwid.as_shown()},
                        {"image", escaped(record.image)},
                        {"sequence", record.sequence},
                        {"state", record.state ? fields_of(*record.state) : Fields()}};
    return fields.dump() + "\n";
}

Result<ImageRecord> parse_image_record(std::string_view text) {
    return parse_versioned(text, read_image);
}

Result<ReservationRecord> parse_reservation_record(std::string_view text) {
    return parse_versioned(text, read_reservations);
}

}  // namespace twinpath::target
