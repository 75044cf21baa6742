#include "tools/export/nbd/options.hpp"

#include <bit>

#include "tools/export/nbd/protocol.hpp"
#include "transport/io/units.hpp"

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

// The error is for the client.
Result<ExportedDisk*> find_disk(const Catalogue& catalogue, ConstBytes name_bytes) {
    const std::string_view name(reinterpret_cast<const char*>(name_bytes.data()),
                                name_bytes.size());
    if (name.empty() && catalogue.default_disk != nullptr) {
        return catalogue.default_disk;
    }
    const std::optional<uint32_t> lun = parse_digits<uint32_t>(name);
    std::vector<ExportedDisk*> numbered;
    for (const auto& [disk, has_lun] : catalogue.entries) {
        if (disk->wwid() == name) {
            return disk;
        }
        if (lun && has_lun && has_lun(*lun)) {
            numbered.push_back(disk);
        }
    }
    if (numbered.size() == 1) {
        return numbered.front();
    }
    const std::string cause =
        numbered.empty() ? "no disk has that name" : "several disks have that LUN";
    return Error{Errc::not_found, cause + "; use a WWID from the list of exports"};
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
    const Result<ExportedDisk*> disk = find_disk(catalogue, name);
    if (!disk || !catalogue.admits()) {
        return {.then = Answer::Then::hang_up};  // this option has no way to report an error
    }
    Answer answer{.then = Answer::Then::transmit, .disk = *disk};
    append(answer, bytes_of(size_and_flags((*disk)->geometry())));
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
    for (const Catalogue::Entry& entry : catalogue.entries) {
        const ExportedDisk* disk = entry.disk;
        const Be32 name_length = static_cast<uint32_t>(disk->wwid().size());
        add_reply(answer, Option::list, OptionReplyType::server, bytes_of(name_length),
                  text_bytes(disk->wwid()));
    }
    add_reply(answer, Option::list, OptionReplyType::ack);
    return answer;
}

// Takes a length and that many bytes off the front of `data`.
std::optional<ConstBytes> take_string(ConstBytes& data) {
    const std::optional<Be32> length = load<Be32>(data);
    if (!length || !fits_within(sizeof(Be32), length->get(), data.size())) {
        return std::nullopt;
    }
    const ConstBytes text = data.subspan(sizeof(Be32), length->get());
    data = data.subspan(sizeof(Be32) + text.size());
    return text;
}

Answer refusal_of_lengths(Option option) {
    return refusal(option, OptionReplyType::invalid, "the option's lengths do not add up");
}

struct InfoRequest {
    ConstBytes name;
    bool wants_name = false;
};

std::optional<InfoRequest> parse_info_request(ConstBytes data) {
    const std::optional<ConstBytes> name = take_string(data);
    const std::optional<Be16> count = load<Be16>(data);
    if (!name || !count || data.size() != (1 + count->get()) * sizeof(Be16)) {
        return std::nullopt;
    }
    InfoRequest request{.name = *name};
    for (size_t offset = sizeof(Be16); offset < data.size(); offset += sizeof(Be16)) {
        request.wants_name |= InfoType{load<Be16>(data, offset)->get()} == InfoType::name;
    }
    return request;
}

Answer answer_info_or_go(const Catalogue& catalogue, Option option, ConstBytes data) {
    const std::optional<InfoRequest> request = parse_info_request(data);
    if (!request) {
        return refusal_of_lengths(option);
    }
    const Result<ExportedDisk*> found = find_disk(catalogue, request->name);
    if (!found) {
        return refusal(option, OptionReplyType::unknown_export, found.error().message);
    }
    ExportedDisk* disk = *found;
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

Answer answer_structured_reply(Negotiation& negotiation, ConstBytes data) {
    if (!data.empty()) {
        return refusal_of_lengths(Option::structured_reply);
    }
    negotiation.has_structured_replies = true;
    Answer answer;
    add_reply(answer, Option::structured_reply, OptionReplyType::ack);
    return answer;
}

struct ContextRequest {
    ConstBytes name;
    bool wants_allocation = false;
};

// A list may also ask for all contexts, or for all of a namespace.
std::optional<ContextRequest> parse_context_request(ConstBytes data, bool is_list) {
    const std::optional<ConstBytes> name = take_string(data);
    const std::optional<Be32> count = load<Be32>(data);
    if (!name || !count) {
        return std::nullopt;
    }
    data = data.subspan(sizeof(Be32));
    ContextRequest request{*name, is_list && count->get() == 0};
    for (uint32_t index = 0; index < count->get(); ++index) {
        const std::optional<ConstBytes> query = take_string(data);
        if (!query) {
            return std::nullopt;
        }
        request.wants_allocation |= std::ranges::equal(*query, text_bytes(kAllocationContext)) ||
                                    (is_list && std::ranges::equal(*query, text_bytes("base:")));
    }
    return data.empty() ? std::optional(request) : std::nullopt;
}

Answer answer_meta_context(const Catalogue& catalogue, Negotiation& negotiation, Option option,
                           ConstBytes data) {
    const bool is_list = option == Option::list_meta_context;
    if (!is_list) {
        negotiation.mapped_disk = nullptr;  // even if this choice is refused
        if (!negotiation.has_structured_replies) {
            return refusal(option, OptionReplyType::invalid, "ask for structured replies first");
        }
    }
    const std::optional<ContextRequest> request = parse_context_request(data, is_list);
    if (!request) {
        return refusal_of_lengths(option);
    }
    const Result<ExportedDisk*> found = find_disk(catalogue, request->name);
    if (!found) {
        return refusal(option, OptionReplyType::unknown_export, found.error().message);
    }
    const ExportedDisk* disk = *found;
    Answer answer;
    if (request->wants_allocation) {
        add_reply(answer, option, OptionReplyType::meta_context,
                  bytes_of(Be32(is_list ? 0 : kAllocationContextId)),
                  text_bytes(kAllocationContext));
        if (!is_list) {
            negotiation.mapped_disk = disk;
        }
    }
    add_reply(answer, option, OptionReplyType::ack);
    return answer;
}

}  // namespace

Answer answer_option(const Catalogue& catalogue, Negotiation& negotiation, uint32_t option,
                     ConstBytes data) {
    switch (Option{option}) {
        case Option::export_name:
            return answer_export_name(catalogue, negotiation.client_flags, data);
        case Option::abort: {
            Answer answer{.then = Answer::Then::hang_up};
            add_reply(answer, Option::abort, OptionReplyType::ack);
            return answer;
        }
        case Option::list:
            return answer_list(catalogue, data);
        case Option::structured_reply:
            return answer_structured_reply(negotiation, data);
        case Option::list_meta_context:
        case Option::set_meta_context:
            return answer_meta_context(catalogue, negotiation, Option{option}, data);
        case Option::info:
        case Option::go:
            return answer_info_or_go(catalogue, Option{option}, data);
    }
    return refusal(Option{option}, OptionReplyType::unsupported, "this option is not supported");
}

}  // namespace twinpath::exports::nbd
