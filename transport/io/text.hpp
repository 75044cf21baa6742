#pragma once

#include <string>
#include <string_view>

#include "transport/io/bytes.hpp"
#include "transport/io/time.hpp"

namespace twinpath {

// Text from a user or a peer, made safe for a terminal, a log and JSON: control characters and
// bytes that are not UTF-8 become \xNN.
std::string printable(std::string_view text);

// printable(), in single quotes.
std::string quoted_text(std::string_view text);

// A fixed-width text field of a peer: up to its first NUL, trimmed of spaces, and printable.
std::string text_field(ConstBytes field);

std::string to_hex(ConstBytes bytes);

// "30ms", "2.5s"
std::string format_duration(Duration duration);

// "256 MiB"
std::string format_size(uint64_t bytes);

// FNV-1a. Identifiers are derived with it, so it must never change.
uint64_t stable_hash(ConstBytes bytes);

}  // namespace twinpath
