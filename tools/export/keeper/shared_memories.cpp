#include "tools/export/keeper/shared_memories.hpp"

#include <cerrno>

#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::exports {
namespace {

struct MemorySlot {
    uint64_t key = 0;  // until the rest is there
    mpio::DiskMemory memory;
};

constexpr size_t kLargestPage = 64 * kKiB;
constexpr size_t kMemorySlotSize = (sizeof(MemorySlot) / kLargestPage + 1) * kLargestPage;

MemorySlot& slot_in(const tools::SharedMemory& mapping) {
    return *reinterpret_cast<MemorySlot*>(mapping.bytes().data());
}

Result<tools::SharedMemory> map_slot(const FileDescriptor& file, size_t offset) {
    return tools::SharedMemory::map(file, offset, kMemorySlotSize,
                                    tools::SharedMemory::Residence::on_demand);
}

}  // namespace

Result<SharedMemories> SharedMemories::open(tools::SharedDescriptor file) {
    if (!file) {
        Result<FileDescriptor> created = tools::SharedMemory::create("twinpath-disks", 0);
        TWINPATH_TRY(created);
        file = tools::share(*std::move(created));
    }
    SharedMemories memories(file);
    for (size_t offset = 0; offset < tools::size_of(*file); offset += kMemorySlotSize) {
        Result<tools::SharedMemory> mapping = map_slot(*file, offset);
        TWINPATH_TRY(mapping);
        if (const uint64_t key = slot_in(*mapping).key; key != 0) {
            memories.slots_.emplace(key, *std::move(mapping));
        }
    }
    return memories;
}

uint64_t SharedMemories::key_of(const std::string& wwid, uint32_t block_size) {
    return stable_hash(text_bytes(fmt::format("{} {}", block_size, wwid))) | 1;
}

mpio::DiskMemory* SharedMemories::memory_of(const std::string& wwid, uint32_t block_size) {
    const uint64_t key = key_of(wwid, block_size);
    if (const auto found = slots_.find(key); found != slots_.end()) {
        return &slot_in(found->second).memory;
    }
    const size_t end = tools::size_of(*file_);
    Result<tools::SharedMemory> mapping =
        ftruncate(file_->get(), static_cast<off_t>(end + kMemorySlotSize)) == 0
            ? map_slot(*file_, end)
            : system_error(errno, "cannot make shared memory", "raise the limit on file size");
    if (!mapping) {
        log::warning("a restart will not know of unflushed writes to disk {}: {}", wwid,
                     mapping.error().message);
        return nullptr;
    }
    auto* slot = new (mapping->bytes().data()) MemorySlot;
    mpio::keep_stores_in_order();
    slot->key = key;
    slots_.emplace(key, *std::move(mapping));
    return &slot->memory;
}

bool SharedMemories::has_unflushed_writes() const {
    return std::ranges::any_of(
        slots_, [](const auto& slot) { return slot_in(slot.second).memory.cache.needs_flush(); });
}

void SharedMemories::forget_claims_except(const std::function<bool(uint64_t)>& is_exported) {
    for (const auto& [key, mapping] : slots_) {
        mpio::DiskMemory& memory = slot_in(mapping).memory;
        if (memory.claim.state != mpio::Claim::State::none && !is_exported(key)) {
            memory.registration = {};
            mpio::keep_stores_in_order();
            memory.claim = {};
        }
    }
}

}  // namespace twinpath::exports
