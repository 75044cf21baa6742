#include "transport/io/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>
#include <string>

namespace twinpath::log {
namespace {

// Null until configure(): a library stays quiet unless its program asks for a log.
std::unique_ptr<spdlog::logger> logger;

spdlog::level::level_enum to_spdlog(Level level) {
    switch (level) {
        case Level::debug:
            return spdlog::level::debug;
        case Level::info:
            return spdlog::level::info;
        case Level::warning:
            return spdlog::level::warn;
        case Level::error:
            return spdlog::level::err;
        case Level::off:
            break;
    }
    return spdlog::level::off;
}

}  // namespace

void write(Level level, std::string_view message) {
    if (logger) {
        logger->log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
    }
}

void configure(std::string_view name, Level level) {
    logger = std::make_unique<spdlog::logger>(
        std::string(name), std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    logger->set_pattern("%H:%M:%S.%e %n %^%l%$: %v");
    logger->set_level(to_spdlog(level));
}

}  // namespace twinpath::log
