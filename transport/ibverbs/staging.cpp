#include "transport/ibverbs/staging.hpp"

#include <fmt/core.h>

#include <numeric>

#include "transport/ibverbs/queue_pair.hpp"

namespace twinpath::ibverbs {
namespace {

// More windows make a round longer, and the teardown of a failed path slower.
constexpr size_t kFewestWindows = 64;

}  // namespace

Result<std::unique_ptr<Staging>> Staging::create(Device& device, ibv_pd& domain,
                                                 QueuePair& queue_pair, uint32_t max_loans) {
    const auto start = [&](std::unique_ptr<WindowSet> windows) -> Result<std::unique_ptr<Staging>> {
        auto staging =
            std::make_unique<Staging>(device, domain, queue_pair, max_loans, std::move(windows));
        TWINPATH_TRY(staging->pool_.grow());
        return staging;
    };
    auto windows = std::make_unique<WindowSet>(domain, std::max<size_t>(kFewestWindows, max_loans));
    if (device.traits().has_windows && windows->make_ready()) {
        Result<std::unique_ptr<Staging>> staging = start(std::move(windows));
        // Otherwise the device does not let us choose a region's address.
        if (staging || staging.error().code == Errc::exhausted) {
            return staging;
        }
    }
    return start(nullptr);
}

Staging::Staging(Device& device, ibv_pd& domain, QueuePair& queue_pair, uint32_t max_loans,
                 std::unique_ptr<WindowSet> windows)
    : device_(device),
      queue_pair_(queue_pair),
      pool_(device, domain,
            windows ? ChunkPool::Exposure::through_windows : ChunkPool::Exposure::by_region_key),
      windows_(std::move(windows)),
      records_(max_loans),
      free_ids_(max_loans) {
    std::iota(free_ids_.begin(), free_ids_.end(), 0);
}

Result<std::optional<Staging::Loan>> Staging::lend(size_t length, verbs::Access access) {
    if (is_closed_) {
        return Error{Errc::invalid_state,
                     "the queue pair has been reset or closed; create another"};
    }
    if (length == 0 || length > largest_loan()) {
        return Error{
            Errc::invalid_argument,
            fmt::format("a loan cannot have {} bytes; ask for 1 to {}", length, largest_loan())};
    }
    if (free_ids_.empty() || !has_key_ready()) {
        return std::optional<Loan>();
    }
    const std::optional<ChunkPool::Piece> piece = pool_.take(length);
    if (!piece) {
        ++device_.tallies().waits_for_memory;
        return std::optional<Loan>();
    }
    const uint32_t id = free_ids_.back();
    Record& record = records_[id];
    record = {*piece};
    const Result<verbs::RKey> key =
        windows_ ? bind(record, access) : verbs::RKey{piece->region->rkey};
    if (!key) {
        pool_.give_back(*piece);
        return key.error();
    }
    free_ids_.pop_back();
    return std::optional(Loan{id, piece->bytes, {piece->address, *key}});
}

bool Staging::has_key_ready() {
    if (!windows_) {
        return true;
    }
    if (device_.traits().replays_binds && queue_pair_.may_go_back()) {
        return false;
    }
    if (!windows_->make_ready() && windows_->has_spent_windows()) {
        pool_.retire_all();
        windows_->start_new_round();
    }
    return windows_->make_ready();
}

Result<verbs::RKey> Staging::bind(Record& record, verbs::Access access) {
    WindowSet::Window& window = windows_->take();
    const ChunkPool::Piece& piece = record.piece;
    const uint32_t key = ibv_inc_rkey(window.kernel->rkey);
    ibv_send_wr work{.opcode = IBV_WR_BIND_MW};
    work.bind_mw = {window.kernel.get(),
                    key,
                    {piece.region, piece.address, piece.bytes.size(), to_access_flags(access)}};
    if (const Result<void> posted = queue_pair_.post_own(work, {.purpose = Purpose::bind});
        !posted) {
        windows_->give_back(window);
        return posted.error();
    }
    window.kernel->rkey = key;  // libibverbs leaves that to the caller
    record.window = &window;
    ++device_.tallies().window_binds;
    return verbs::RKey{key};
}

void Staging::end(const Loan& loan, Ending ending) {
    if (is_closed_) {
        return;
    }
    if (windows_) {
        ibv_send_wr work{.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED};
        work.invalidate_rkey = to_underlying(loan.remote.key);
        // The window works through this queue pair only, so stopping that revokes it too.
        if (!queue_pair_.post_own(work, {.id = loan.id, .purpose = Purpose::invalidate})) {
            queue_pair_.note_failure();
        }
        return;
    }
    if (ending == Ending::peer_is_done) {
        pool_.give_back(records_[loan.id].piece);
    } else {
        pool_.condemn(records_[loan.id].piece);
    }
    free_ids_.push_back(loan.id);
}

// Until now the peer could reach the piece, so nobody else was given it.
void Staging::on_invalidated(uint32_t id) {
    windows_->give_back(*records_[id].window);
    pool_.give_back(records_[id].piece);
    free_ids_.push_back(id);
}

void Staging::close() {
    is_closed_ = true;
    windows_.reset();
    pool_.deregister_all();
}

}  // namespace twinpath::ibverbs
