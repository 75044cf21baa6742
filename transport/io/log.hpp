#pragma once

#include <fmt/core.h>

#include <array>
#include <functional>
#include <string_view>

// A thin front for spdlog, whose headers take seconds to compile. Not for the I/O path: count
// events there. Pass text from a user or a peer through printable() first.
namespace twinpath::log {

enum class Level { debug, info, warning, error, off };
inline constexpr std::array<std::string_view, 5> kLevelNames{"debug", "info", "warning", "error",
                                                             "off"};

std::string_view name_of(Level level);

// Never waits for standard error. Lines that come too fast, or that it does not take, are dropped
// and counted.
void write(Level level, std::string_view message);

// Waits briefly for the lines written so far, so that what is printed next comes after them.
void flush();

// While there is a sink, it gets every line of every level, and the log gets none. For a program
// with one thread.
void redirect(std::function<void(Level, std::string_view)> sink);

// Whether this is a terminal whose user has not declined colour.
bool takes_colour(int fd);

// Sends the log to standard error, from `level` up, with `name` on each line.
void configure(std::string_view name, Level level);

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::debug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace twinpath::log
