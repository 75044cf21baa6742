#pragma once

#include <bitset>
#include <list>

#include "transport/ibverbs/device.hpp"
#include "transport/io/page_buffer.hpp"

namespace twinpath::ibverbs {

// Long-lived registered memory, handed out in runs of pages. It grows on demand by chunks, each a
// region, and keeps to its share of the limit on locked memory.
class ChunkPool : Pinned {
    struct Chunk;

public:
    // How a peer reaches the memory.
    enum class Exposure {
        // Each chunk then has addresses that no earlier one had.
        through_windows,
        by_region_key,
    };

    struct Piece {
        Chunk* chunk = nullptr;
        ibv_mr* region = nullptr;
        uint64_t address = 0;  // as the device knows it
        Bytes bytes;
    };

    ChunkPool(Device& device, ibv_pd& domain, Exposure exposure);

    size_t chunk_size() const { return books_.chunk_size(); }
    Result<void> grow();

    // Empty if there is no room, and none can be added.
    std::optional<Piece> take(size_t length);
    void give_back(const Piece& piece);
    // Neither the piece nor its address is used again, and its chunk goes once it is idle.
    void condemn(const Piece& piece);
    // All that is taken from now on has new addresses.
    void retire_all();
    // For good. Pieces that are out stay readable and writable, and need not come back.
    void deregister_all();

private:
    static constexpr size_t kGrain = 4 * kKiB;
    static constexpr size_t kMostGrains = kMiB / kGrain;
    using Grains = std::bitset<kMostGrains>;

    enum class State { in_use, retired, condemned };

    struct Chunk {
        PageBuffer memory;
        LockedMemory::Entry entry;
        Owned<ibv_mr> region;
        uint64_t address = 0;
        Grains taken;
        size_t free_grains = 0;
        State state = State::in_use;
    };

    static size_t grains_for(size_t length) { return (length + kGrain - 1) / kGrain; }
    static Grains run_of(size_t count) { return ~Grains() >> (kMostGrains - count); }

    std::optional<Piece> take_from(Chunk& chunk, size_t length) const;
    size_t chunks_in_use() const;
    size_t share() const;
    void keep_to_share();
    void drop_idle_retired_chunks();

    Device& device_;
    ibv_pd& domain_;
    const Exposure exposure_;
    LockedMemory& books_ = LockedMemory::of_process();
    LockedMemory::Entry entry_ = books_.enter_pool();
    std::list<Chunk> chunks_;
    std::vector<PageBuffer> reserved_addresses_;  // of condemned chunks, without their pages
    Timer review_;                                // while there is a chunk to spare
};

}  // namespace twinpath::ibverbs
