#pragma once

#include <array>

#include "transport/io/events.hpp"

namespace twinpath::exec {

inline constexpr events::Kind kHcaOpened{"hca_opened", log::Level::info};
inline constexpr events::Kind kHcaClosed{"hca_closed", log::Level::info};
inline constexpr std::array kEventKinds{kHcaOpened, kHcaClosed};

}  // namespace twinpath::exec
