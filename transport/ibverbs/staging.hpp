#pragma once

#include "transport/ibverbs/chunk_pool.hpp"
#include "transport/ibverbs/window_set.hpp"
#include "transport/verbs/staging.hpp"

namespace twinpath::ibverbs {

class QueuePair;

// A loan is a piece of a ChunkPool, and where the device has them a window onto that piece.
//
// A window's keys wrap, and so would any supply of them. What keeps an old loan dead is the pair of
// key and address: before a key comes up again, the pool moves on to addresses that it never had.
class Staging final : public verbs::Staging {
public:
    // Each loan takes a bind and an invalidation.
    static constexpr uint32_t kRequestsPerLoan = 2;

    // It starts with one chunk, so that it can always make progress.
    static Result<std::unique_ptr<Staging>> create(Device& device, ibv_pd& domain,
                                                   QueuePair& queue_pair, uint32_t max_loans);
    Staging(Device& device, ibv_pd& domain, QueuePair& queue_pair, uint32_t max_loans,
            std::unique_ptr<WindowSet> windows);

    size_t largest_loan() const override { return pool_.chunk_size(); }
    Result<std::optional<Loan>> lend(size_t length, verbs::Access access) override;
    void end(const Loan& loan, Ending ending) override;

    void on_invalidated(uint32_t id);
    // Frees all that came from the kernel. The queue pair must have stopped.
    void close();

private:
    struct Record {
        ChunkPool::Piece piece;
        WindowSet::Window* window = nullptr;
    };

    bool has_key_ready();
    Result<verbs::RKey> bind(Record& record, verbs::Access access);

    Device& device_;
    QueuePair& queue_pair_;
    bool is_closed_ = false;
    ChunkPool pool_;
    std::unique_ptr<WindowSet> windows_;  // null without; they go before the pool's regions
    std::vector<Record> records_;
    std::vector<uint32_t> free_ids_;
};

}  // namespace twinpath::ibverbs
