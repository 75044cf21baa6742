#include "tools/host/control_protocol.hpp"

namespace twinpath::host {
namespace {

constexpr std::string_view kOk = "ok\n";
constexpr std::string_view kFailed = "error\n";
constexpr std::string_view kWrongUsage = "usage\n";

}  // namespace

std::string encode_request(const Words& words) {
    std::string request;
    for (const std::string& word : words) {
        request += word + '\0';
    }
    return request;
}

std::optional<Words> decode_request(std::string_view request) {
    if (!request.ends_with('\0')) {
        return std::nullopt;
    }
    Words words;
    while (!request.empty()) {
        words.emplace_back(request.substr(0, request.find('\0')));
        request.remove_prefix(words.back().size() + 1);
    }
    return words;
}

std::string encode_reply(Result<std::string> result) {
    if (result) {
        return std::move(result->insert(0, kOk));
    }
    const bool is_usage = result.error().code == Errc::invalid_argument;
    return std::string(is_usage ? kWrongUsage : kFailed) + result.error().message;
}

std::optional<Result<std::string>> decode_reply(std::string_view reply) {
    std::string text(reply.substr(reply.find('\n') + 1));
    if (reply.starts_with(kOk)) {
        return Result<std::string>(std::move(text));
    }
    if (reply.starts_with(kFailed) || reply.starts_with(kWrongUsage)) {
        const Errc code = reply.starts_with(kFailed) ? Errc::rejected : Errc::invalid_argument;
        return Result<std::string>(Error{code, std::move(text)});
    }
    return std::nullopt;
}

}  // namespace twinpath::host
