#pragma once

#include <vector>

#include "transport/io/result.hpp"

// What travels on a control socket. A request is its words, each ended by a NUL, and then the end
// of the stream. A reply is a line with "ok", "error" or "usage", and then text.
namespace twinpath::host {

using Words = std::vector<std::string>;

std::string encode_request(const Words& words);
// Gives at least one word.
std::optional<Words> decode_request(std::string_view request);

// An error of the kind Errc::invalid_argument is wrong usage; all others arrive as Errc::rejected.
std::string encode_reply(Result<std::string> result);
std::optional<Result<std::string>> decode_reply(std::string_view reply);

}  // namespace twinpath::host
