#include "tools/lab/sim/sim_store.hpp"

namespace twinpath::sim {

SimStore::SimStore(Scheduler& scheduler, uint64_t seed, size_t size, Duration max_latency)
    : random_(seed),
      wwid_(target::Wwid::derived_from(bytes_of(Be64(seed)))),
      max_latency_(max_latency),
      bytes_(size),
      medium_(size),
      next_(scheduler, [this] { apply_some(); }) {}

std::shared_ptr<SimStore> SimStore::clone(Scheduler& scheduler, size_t size) const {
    auto copy = std::make_shared<SimStore>(scheduler, 0, size, 0s);
    copy->wwid_ = wwid_;
    copy_bytes(bytes().first(std::min(size, bytes_.size())), copy->bytes_);
    copy->medium_ = copy->bytes_;
    return copy;
}

std::vector<uint64_t> SimStore::lose_cache(size_t block_size) {
    const double chance_of_loss = random_.chance(0.5) ? 1 : 0.2;
    std::vector<uint64_t> changed;
    for (uint64_t block = 0; block < size() / block_size; ++block) {
        const Bytes cached = Bytes(bytes_).subspan(block * block_size, block_size);
        const ConstBytes kept = medium().subspan(block * block_size, block_size);
        if (std::memcmp(cached.data(), kept.data(), block_size) != 0 &&
            random_.chance(chance_of_loss)) {
            copy_bytes(kept, cached);
            changed.push_back(block);
        }
    }
    write_back_all();
    return changed;
}

void SimStore::write_back(uint64_t offset, uint64_t length) {
    copy_bytes(bytes().subspan(offset, length), Bytes(medium_).subspan(offset));
}

void SimStore::write_back_all() {
    for (const auto& [offset, length] : cached_) {
        write_back(offset, length);
    }
    cached_.clear();
}

Result<void> SimStore::grow(uint64_t /*size*/) {
    return Error{Errc::unsupported, "a simulated store has a fixed size"};
}

void SimStore::submit(target::StoreRequest& request) {
    if (max_latency_ == 0s) {
        return apply(request);
    }
    pending_.push_back(&request);
    plan_next();
}

void SimStore::plan_next() {
    if (!pending_.empty() && !next_.armed()) {
        next_.arm_after(Duration(random_.below(max_latency_.count())));
    }
}

void SimStore::apply_some() {
    for (size_t left = 1 + random_.below(pending_.size() + 1); left > 0 && !pending_.empty();
         --left) {
        std::swap(pending_[random_.below(pending_.size())], pending_.back());
        target::StoreRequest& request = *pending_.back();
        pending_.pop_back();
        apply(request);
    }
    plan_next();
}

void SimStore::apply(target::StoreRequest& request) {
    assert(fits_within(request.offset, request.length, size()));
    const Bytes range = Bytes(bytes_).subspan(request.offset, request.length);
    switch (request.operation) {
        case target::StoreOperation::read:
            copy_bytes(range, request.data);
            break;
        case target::StoreOperation::write:
            copy_bytes(request.data, range);
            break;
        case target::StoreOperation::discard:
        case target::StoreOperation::zero:
            std::memset(range.data(), 0, range.size());
            break;
        case target::StoreOperation::flush:
            write_back_all();
            break;
        case target::StoreOperation::map:
            return request.on_store_done(target::StoreResult::ok);
    }
    if (request.durable) {
        write_back(request.offset, request.length);
    } else if (request.operation != target::StoreOperation::read) {
        cached_.emplace_back(request.offset, request.length);
    }
    if (observer_) {
        observer_(request);
    }
    request.on_store_done(target::StoreResult::ok);
}

}  // namespace twinpath::sim
