#pragma once

#include <array>

#include "transport/io/events.hpp"

namespace twinpath::initiator {

inline constexpr events::Kind kPathUpEvent{"path_up", log::Level::info};
inline constexpr events::Kind kPathFailedEvent{"path_failed", log::Level::warning};
inline constexpr events::Kind kPathDisabledEvent{"path_disabled", log::Level::debug};
inline constexpr events::Kind kCommandTimeoutEvent{"command_timeout", log::Level::warning};

// So that a count of each is shown before the first has happened.
inline constexpr std::array kEventKinds{kPathUpEvent, kPathFailedEvent, kPathDisabledEvent,
                                        kCommandTimeoutEvent};

}  // namespace twinpath::initiator
