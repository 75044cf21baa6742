#pragma once

#include <array>

#include "transport/io/events.hpp"

namespace twinpath::mpio {

// The path is silent, so new I/O avoids it.
inline constexpr events::Kind kPathSuspectEvent{"path_suspect", log::Level::debug};
// The path is no longer suspect.
inline constexpr events::Kind kPathAnswersEvent{"path_answers", log::Level::debug};
inline constexpr events::Kind kPathHeldOutEvent{"path_held_out", log::Level::warning};
inline constexpr events::Kind kDiskAddedEvent{"disk_added", log::Level::debug};
inline constexpr events::Kind kDiskNoPathEvent{"disk_no_path", log::Level::warning};
inline constexpr events::Kind kDiskHasPathEvent{"disk_has_path", log::Level::info};
inline constexpr events::Kind kFenceStartedEvent{"fence_started", log::Level::info};
inline constexpr events::Kind kFenceFinishedEvent{"fence_finished", log::Level::info};
inline constexpr events::Kind kLunResetEvent{"lun_reset", log::Level::warning};
inline constexpr events::Kind kCacheLostEvent{"cache_lost", log::Level::error};
inline constexpr events::Kind kKeyLostEvent{"key_lost", log::Level::error};

// So that a count of each is shown before the first has happened.
inline constexpr std::array kEventKinds{kPathSuspectEvent,  kPathAnswersEvent,   kPathHeldOutEvent,
                                        kDiskAddedEvent,    kDiskNoPathEvent,    kDiskHasPathEvent,
                                        kFenceStartedEvent, kFenceFinishedEvent, kLunResetEvent,
                                        kCacheLostEvent,    kKeyLostEvent};

}  // namespace twinpath::mpio
