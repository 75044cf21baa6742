#include "tools/export/nbd/options.hpp"

#include <bit>

#include "tools/export/nbd/protocol.hpp"

namespace twinpath::exports::nbd {
namespace {

constexpr uint32_t kSmallestPreferredBlock = 4096;

void append(Answer& answer, ConstBytes bytes) {
    answer.bytes.insert(answer.bytes.end(), bytes.begin(), bytes.end());
}

void add_reply(Answer& answer, Option option, OptionReplyType type, ConstBytes first = {},
               ConstBytes second = {}) {
    const OptionReplyHeader header{.option = to_underlying(option),
                                   .type = to_underlying(type),
                                   .length = static_cast<uint32_t>(first.size() + second.size())};
    append(answer, bytes_of(header));
    append(answer, first);
    append(answer, second);
}

void add_info(Answer& answer, Option option, InfoType type, ConstBytes info) {
    add_reply(answer, option, OptionReplyType::info, bytes_of(Be16(to_underlying(type))), info);
}

Answer refusal(Option option, OptionReplyType type, std::string_view message) {
    Answer answer;
    add_reply(answer, option, type, text_bytes(message));
    return answer;
}

ExportedDisk* find_disk(const Catalogue& catalogue, ConstBytes name) {
    if (name.empty()) {
        return catalogue.default_disk;
    }
    const auto found = std::ranges::find_if(catalogue.disks, [&](const ExportedDisk* disk) {
        return std::ranges::equal(text_bytes(disk->wwid()), name);
    });
    return found == catalogue.disks.end() ? nullptr : *found;
}

SizeAndFlags size_and_flags(const mpio::Geometry& geometry) {
    // A flush covers the whole disk, whichever connection wrote to it: hence multi-conn.
    uint16_t flags = kHasFlags | kCanFlush | kCanMultiConn;
    if (geometry.read_only) {
        flags |= kReadOnly;
    } else {
        flags |= kCanForceUnitAccess | kCanWriteZeroes;
        if (geometry.can_trim) {
            flags |= kCanTrim;
        }
    }
    return {.size = geometry.size, .flags = flags};
}

Answer answer_export_name(const Catalogue& catalogue, uint32_t client_flags, ConstBytes name) {
    ExportedDisk* disk = find_disk(catalogue, name);
    if (disk == nullptr || !catalogue.admits()) {
        return {.then = Answer::Then::hang_up};  // this option has no way to report an error
    }
    Answer answer{.then = Answer::Then::transmit, .disk = disk};
    append(answer, bytes_of(size_and_flags(disk->geometry())));
    if ((client_flags & kNoZeroes) == 0) {
        append(answer, bytes_of(ExportNamePadding{}));
    }
    return answer;
}

Answer answer_list(const Catalogue& catalogue, ConstBytes data) {
    if (!data.empty()) {
        return refusal(Option::list, OptionReplyType::invalid, "this option takes no data");
    }
    Answer answer;
    for (const ExportedDisk* disk : catalogue.disks) {
        const Be32 name_length = static_cast<uint32_t>(disk->wwid().size());
        add_reply(answer, Option::list, OptionReplyType::server, bytes_of(name_length),
                  text_bytes(disk->wwid()));
    }
    add_reply(answer, Option::list, OptionReplyType::ack);
    return answer;
}

struct InfoRequest {
    ConstBytes name;
    bool wants_name = false;
};

std::optional<InfoRequest> parse_info_request(ConstBytes data) {
    const std::optional<Be32> name_length = load<Be32>(data);
    if (!name_length) {
        return std::nullopt;
    }
    const size_t count_offset = sizeof(Be32) + name_length->get();
    const size_t types_offset = count_offset + sizeof(Be16);
    const std::optional<Be16> count = load<Be16>(data, count_offset);
    if (!count || data.size() != types_offset + count->get() * sizeof(Be16)) {
        return std::nullopt;
    }
    InfoRequest request{.name = data.subspan(sizeof(Be32), name_length->get())};
    for (size_t offset = types_offset; offset < data.size(); offset += sizeof(Be16)) {
        request.wants_name |= InfoType{load<Be16>(data, offset)->get()} == InfoType::name;
    }
    return request;
}

Answer answer_info_or_go(const Catalogue& catalogue, Option option, ConstBytes data) {
    const std::optional<InfoRequest> request = parse_info_request(data);
    if (!request) {
        return refusal(option, OptionReplyType::invalid, "the option's lengths do not add up");
    }
    ExportedDisk* disk = find_disk(catalogue, request->name);
    if (disk == nullptr) {
        return refusal(option, OptionReplyType::unknown_export,
                       "no disk has that name; use a WWID from the list of exports");
    }
    if (option == Option::go && !catalogue.admits()) {
        return refusal(option, OptionReplyType::policy,
                       catalogue.is_detaching ? "the disk is being detached"
                                              : "too many connections; close one first");
    }

    const mpio::Geometry geometry = disk->geometry();
    const BlockSizes sizes{
        .minimum = 1,
        .preferred = std::max(kSmallestPreferredBlock, std::bit_ceil(geometry.block_size)),
        .maximum = kMaxPayload};
    Answer answer{.then = option == Option::go ? Answer::Then::transmit : Answer::Then::negotiate,
                  .disk = disk};
    add_info(answer, option, InfoType::size_and_flags, bytes_of(size_and_flags(geometry)));
    add_info(answer, option, InfoType::block_size, bytes_of(sizes));
    if (request->wants_name) {
        add_info(answer, option, InfoType::name, text_bytes(disk->wwid()));
    }
    add_reply(answer, option, OptionReplyType::ack);
    return answer;
}

}  // namespace

Answer answer_option(const Catalogue& catalogue, uint32_t client_flags, uint32_t option,
                     ConstBytes data) {
    switch (Option{option}) {
        case Option::export_name:
            return answer_export_name(catalogue, client_flags, data);
        case Option::abort: {
            Answer answer{.then = Answer::Then::hang_up};
            add_reply(answer, Option::abort, OptionReplyType::ack);
            return answer;
        }
        case Option::list:
            return answer_list(catalogue, data);
        case Option::info:
        case Option::go:
            return answer_info_or_go(catalogue, Option{option}, data);
    }
    return refusal(Option{option}, OptionReplyType::unsupported, "this option is not supported");
}

}  // namespace twinpath::exports::nbd
