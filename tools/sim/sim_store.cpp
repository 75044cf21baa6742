#include "tools/sim/sim_store.hpp"

namespace twinpath::sim {

SimStore::SimStore(Scheduler& scheduler, uint64_t seed, size_t size, Duration max_latency)
    : random_(seed),
      wwid_(target::Wwid::derived_from(bytes_of(Be64(seed)))),
      max_latency_(max_latency),
      bytes_(size),
      next_(scheduler, [this] { apply_some(); }) {}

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
            break;
    }
    if (observer_) {
        observer_(request);
    }
    request.on_store_done(target::StoreResult::ok);
}

}  // namespace twinpath::sim
