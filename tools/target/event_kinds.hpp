#pragma once

#include <array>

#include "transport/io/events.hpp"

namespace twinpath::target {

inline constexpr events::Kind kLoginEvent{"login", log::Level::info};
inline constexpr events::Kind kLoginRejectedEvent{"login_rejected", log::Level::info};
inline constexpr events::Kind kChannelClosedEvent{"channel_closed", log::Level::info};
inline constexpr events::Kind kStoreFailedEvent{"store_failed", log::Level::error};

// So that a count of each is shown before the first has happened.
inline constexpr std::array kEventKinds{kLoginEvent, kLoginRejectedEvent, kChannelClosedEvent,
                                        kStoreFailedEvent};

}  // namespace twinpath::target
