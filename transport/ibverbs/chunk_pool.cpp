#include "transport/ibverbs/chunk_pool.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace twinpath::ibverbs {
namespace {

// A path whose login lacked memory tries again within half a second.
constexpr Duration kReviewInterval = 100ms;

}  // namespace

ChunkPool::ChunkPool(Device& device, ibv_pd& domain, Exposure exposure)
    : device_(device),
      domain_(domain),
      exposure_(exposure),
      review_(device.loop(), [this] { keep_to_share(); }) {
    assert(chunk_size() <= kMostGrains * kGrain);
}

Result<void> ChunkPool::grow() {
    Chunk chunk{.free_grains = chunk_size() / kGrain};
    TWINPATH_ASSIGN(chunk.memory, PageBuffer::allocate(chunk_size()));
    const Bytes bytes = chunk.memory.bytes();
    unsigned access = IBV_ACCESS_LOCAL_WRITE;
    if (exposure_ == Exposure::through_windows) {
        access |= IBV_ACCESS_MW_BIND;
        chunk.address = device_.fresh_addresses(bytes.size());
    } else {
        // siw takes no other address than the virtual one.
        access |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        chunk.address = reinterpret_cast<uint64_t>(bytes.data());
    }
    TWINPATH_ASSIGN(chunk.region, device_.register_memory(domain_, bytes, chunk.address, access));
    chunk.entry = books_.enter_chunk();
    chunks_.push_back(std::move(chunk));
    keep_to_share();
    return {};
}

std::optional<ChunkPool::Piece> ChunkPool::take(size_t length) {
    for (Chunk& chunk : chunks_) {
        if (std::optional<Piece> piece = take_from(chunk, length)) {
            return piece;
        }
    }
    // A command that hangs keeps a retired chunk, and must not stop all others.
    const bool may_grow = chunks_.size() < share() || chunks_in_use() == 0;
    return may_grow && grow() ? take_from(chunks_.back(), length) : std::nullopt;
}

std::optional<ChunkPool::Piece> ChunkPool::take_from(Chunk& chunk, size_t length) const {
    const size_t count = grains_for(length);
    if (chunk.state != State::in_use || chunk.free_grains < count) {
        return std::nullopt;
    }
    const size_t grains = chunk_size() / kGrain;
    for (size_t end = 1, run = 0; end <= grains; ++end) {
        run = chunk.taken[end - 1] ? 0 : run + 1;
        if (run == count) {
            const size_t first = end - count;
            chunk.taken |= run_of(count) << first;
            chunk.free_grains -= count;
            return Piece{&chunk, chunk.region.get(), chunk.address + first * kGrain,
                         chunk.memory.bytes().subspan(first * kGrain, length)};
        }
    }
    return std::nullopt;
}

void ChunkPool::give_back(const Piece& piece) {
    Chunk& chunk = *piece.chunk;
    const size_t count = grains_for(piece.bytes.size());
    chunk.taken &= ~(run_of(count) << (piece.address - chunk.address) / kGrain);
    chunk.free_grains += count;
    if (chunk.state != State::in_use) {
        drop_idle_retired_chunks();
    }
}

void ChunkPool::condemn(const Piece& piece) {
    piece.chunk->state = State::condemned;
    give_back(piece);
}

void ChunkPool::retire_all() {
    for (Chunk& chunk : chunks_) {
        chunk.state = std::max(chunk.state, State::retired);
    }
    drop_idle_retired_chunks();
}

void ChunkPool::deregister_all() {
    review_.cancel();
    entry_.reset();
    for (Chunk& chunk : chunks_) {
        chunk.region.reset();
        chunk.entry.reset();
    }
}

size_t ChunkPool::chunks_in_use() const {
    return std::ranges::count(chunks_, State::in_use, &Chunk::state);
}

size_t ChunkPool::share() const {
    return books_.chunks_for_each_pool(device_.loop().now());
}

// The oldest go first, so that a chunk that has just been added is kept.
void ChunkPool::keep_to_share() {
    const size_t in_use = chunks_in_use();
    size_t surplus = in_use - std::min(in_use, share());
    for (Chunk& chunk : chunks_) {
        if (surplus > 0 && chunk.state == State::in_use) {
            chunk.state = State::retired;
            --surplus;
        }
    }
    drop_idle_retired_chunks();
    if (chunks_in_use() > 1) {
        review_.arm_by(device_.loop().now() + kReviewInterval);
    }
}

void ChunkPool::drop_idle_retired_chunks() {
    for (auto chunk = chunks_.begin(); chunk != chunks_.end();) {
        if (chunk->state == State::in_use || chunk->taken.any()) {
            ++chunk;
            continue;
        }
        chunk->region.reset();
        // A device may give the same key to the next region, which must then lie elsewhere.
        if (chunk->state == State::condemned) {
            madvise(chunk->memory.bytes().data(), chunk_size(), MADV_DONTNEED);
            reserved_addresses_.push_back(std::move(chunk->memory));
        }
        chunk = chunks_.erase(chunk);
    }
}

}  // namespace twinpath::ibverbs
