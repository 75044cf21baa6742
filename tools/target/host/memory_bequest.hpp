#pragma once

#include "tools/target/backing_store.hpp"

// How a memory LUN passes through an exec: as its memfd, with all else about it after the data.
namespace twinpath::target {

// The store's reservations go too.
Result<FileDescriptor> bequeath_memory(MemoryImage image, const ReservationState& reservations);
Result<std::shared_ptr<BackingStore>> inherit_memory(FileDescriptor file);

}  // namespace twinpath::target
