#include "transport/io/events.hpp"

#include "transport/io/text.hpp"

namespace twinpath::events {

void Sink::record(const Kind& kind, const Subject& subject, std::string_view message) {
    constexpr size_t kLongestMessage = 512;
    const std::string text = printable(message.substr(0, kLongestMessage));
    log::write(kind.level, text);
    keep(kind, subject, text);
}

}  // namespace twinpath::events
