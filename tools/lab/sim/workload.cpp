#include "tools/lab/sim/workload.hpp"

#include "tools/lab/sim/extent_model.hpp"

namespace twinpath::sim {
namespace {

using mpio::Operation;

constexpr uint8_t kPoison = 0xde;

constexpr std::array kMix{Operation::read,  Operation::read,  Operation::read,
                          Operation::write, Operation::write, Operation::write,
                          Operation::trim,  Operation::flush, Operation::write_zeroes};

bool is_poisoned(ConstBytes data) {
    return data.empty() || (data.front() == std::byte{kPoison} &&
                            std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0);
}

}  // namespace

// Both in the order of the enumerators.
std::string_view name_of(Operation operation) {
    static constexpr auto kNames =
        std::to_array<std::string_view>({"read", "write", "flush", "trim", "zeroing"});
    return kNames.at(to_underlying(operation));
}

std::string_view name_of(mpio::IoStatus status) {
    static constexpr auto kNames = std::to_array<std::string_view>(
        {"ok", "invalid request", "read-only", "no space", "device error", "reservation conflict",
         "no path", "shut down", "unsupported"});
    return kNames.at(to_underlying(status));
}

// Has one request in flight, within a stretch of the disk that is its own.
class Workload::Worker final : public mpio::Request {
public:
    Worker(Workload& owner, size_t index)
        : owner_(owner),
          block_size_(owner.options_.block_size),
          blocks_(owner.options_.max_sectors),
          first_block_(owner.options_.start / block_size_ + index * blocks_),
          model_(first_block_, blocks_),
          promised_at_(blocks_),
          active_(blocks_ * block_size_),
          resting_(active_.size()),
          pause_(owner.scheduler_, [this] { issue(); }) {}

    void hurry() {
        if (!is_in_flight_) {
            pause_.arm_after(0s);
        }
    }

    std::optional<ConstBytes> buffer_for(uint64_t start, uint64_t size, bool reads) const {
        if (!is_in_flight_ || reads != (operation == Operation::read) || start < offset ||
            !fits_within(start - offset, size, length)) {
            return std::nullopt;
        }
        return has_data() ? ConstBytes(active_).subspan(start - offset, size) : ConstBytes{};
    }

    bool matches(ConstBytes contents) const {
        return !first_wrong_block(contents.subspan(first_block_ * block_size_, active_.size()),
                                  first_block_);
    }

    void on_landing(uint64_t block, ConstBytes data, bool is_durable) {
        if (!model_.may_land(block, data)) {
            owner_.judge_.fail(
                Rule::no_superseded_write,
                fmt::format("{} landed on block {} after request {} had succeeded there",
                            describe_block(data), block, model_.latest(block)));
        }
        if (is_in_flight_ && modifies_disk(operation)) {
            landing_ = is_durable ? Landing::safe : Landing::cached;
        }
    }

    void on_cache_emptied(bool is_lost) {
        if (landing_ == Landing::cached) {
            landing_ = is_lost ? Landing::lost : Landing::safe;
        }
    }

    void on_rollback(uint64_t block, ConstBytes data) { model_.note_rollback(block, data); }

    // Among the blocks that the flush with this serial covers.
    std::optional<uint64_t> find_broken_promise(uint32_t flush) {
        for (uint64_t index = 0; index < blocks_; ++index) {
            if (promised_at_[index] == 0 || promised_at_[index] >= flush) {
                continue;
            }
            promised_at_[index] = 0;
            if (!is_on_medium(first_block_ + index)) {
                return first_block_ + index;
            }
        }
        return std::nullopt;
    }

    void forget_promises() { std::ranges::fill(promised_at_, 0); }

private:
    // What has become of the part of this request that reached the store last.
    enum class Landing { safe, cached, lost };

    bool has_data() const { return operation == Operation::read || operation == Operation::write; }

    bool is_on_medium(uint64_t block) const {
        return owner_.store_ == nullptr ||
               model_.is_acknowledged(
                   block, owner_.store_->medium().subspan(block * block_size_, block_size_));
    }

    void promise(uint32_t at) {
        std::fill_n(&promised_at_[change_.first - first_block_], change_.count, at);
    }

    std::string label() const { return fmt::format("{} {}", name_of(operation), change_.serial); }

    std::optional<uint64_t> first_wrong_block(ConstBytes data, uint64_t first) const {
        for (size_t i = 0; i < data.size() / block_size_; ++i) {
            if (!model_.may_hold(first + i, data.subspan(i * block_size_, block_size_))) {
                return first + i;
            }
        }
        return std::nullopt;
    }

    void choose_request() {
        Random& random = owner_.random_;
        operation = kMix.at(random.below(kMix.size()));
        const uint64_t skipped = random.below(blocks_);
        change_ = {
            .serial = ++owner_.last_serial_,
            .zeroes = operation != Operation::write,
            .first = first_block_ + skipped,
            .count = operation == Operation::flush ? 0 : 1 + random.below(blocks_ - skipped)};
        offset = change_.first * block_size_;
        length = change_.count * block_size_;
        buffer = active_.data();
        force_unit_access = random.chance(0.2) && operation != Operation::trim;
        may_deallocate = random.chance(0.5);
    }

    void issue() {
        if (owner_.is_stopped_ || owner_.disk_ == nullptr) {
            return;
        }
        choose_request();
        if (operation == Operation::read) {
            std::memset(buffer, kPoison, length);
        }
        for (size_t i = 0; operation == Operation::write && i < change_.count; ++i) {
            stamp({buffer + i * block_size_, block_size_}, change_, change_.first + i);
        }
        if (modifies_disk(operation)) {
            model_.begin(change_);
            promise(0);
        }
        owner_.judge_.trace("submit", "{} {}: {} blocks from {}{}", name_of(operation),
                            change_.serial, change_.count, change_.first,
                            force_unit_access ? ", FUA" : "");
        landing_ = Landing::safe;
        is_in_flight_ = true;
        const size_t in_flight = ++owner_.in_flight_;
        owner_.disk_->submit(*this);
        if (owner_.in_flight_ != in_flight) {
            owner_.judge_.fail(Rule::one_completion, "a request completed inside submit()");
        }
    }

    void on_complete(mpio::IoStatus status) override {
        if (!std::exchange(is_in_flight_, false)) {
            return owner_.judge_.fail(Rule::one_completion, label() + " completed twice");
        }
        owner_.judge_.trace("done", "{} {}: {}", name_of(operation), change_.serial,
                            name_of(status));
        const bool is_ok = status == mpio::IoStatus::ok;
        --owner_.in_flight_;
        ++owner_.completed;
        owner_.errors += is_ok ? 0 : 1;
        owner_.longest = std::max(owner_.longest, owner_.scheduler_.now() - progress.submitted_at);
        if (modifies_disk(operation)) {
            model_.end(is_ok);
        }
        if (is_ok) {
            check_data();
        } else if (owner_.on_error_) {
            owner_.on_error_(*this, status);
        }
        follow_cache(is_ok);
        follow_medium(status);
        retire_buffer();
        pause_.arm_after(Duration(owner_.random_.below(owner_.options_.max_pause.count() + 1)));
    }

    void check_data() const {
        if (operation != Operation::read && owner_.store_ == nullptr) {
            return;
        }
        const ConstBytes data = operation == Operation::read
                                    ? ConstBytes(buffer, length)
                                    : owner_.store_->bytes().subspan(offset, length);
        if (const std::optional<uint64_t> block = first_wrong_block(data, change_.first)) {
            const ConstBytes found =
                data.subspan((*block - change_.first) * block_size_, block_size_);
            owner_.judge_.fail(
                Rule::right_data,
                fmt::format("{} succeeded with {} in block {}, last changed by request {}", label(),
                            describe_block(found), *block, model_.latest(*block)));
        }
    }

    void follow_cache(bool is_ok) {
        std::optional<uint32_t>& loss = owner_.unreported_loss_;
        if (operation == Operation::flush && !is_ok) {
            loss.reset();
        } else if (operation == Operation::flush && loss && change_.serial > *loss) {
            owner_.judge_.fail(
                Rule::honest_flush,
                label() + " succeeded, though an acknowledged write was lost with the cache");
        } else if (is_ok && landing_ != Landing::safe && force_unit_access) {
            owner_.judge_.fail(Rule::honest_flush,
                               label() + " had FUA, and went only to the cache");
        } else if (is_ok && landing_ == Landing::cached) {
            owner_.has_cached_write_ = true;
        } else if (is_ok && landing_ == Landing::lost && !loss) {
            loss = owner_.last_serial_;
        }
    }

    void follow_medium(mpio::IoStatus status) {
        if (operation == Operation::flush && status == mpio::IoStatus::device_error) {
            owner_.forget_promises();
        }
        if (status != mpio::IoStatus::ok || operation == Operation::read ||
            operation == Operation::trim) {
            return;
        }
        if (operation == Operation::flush) {
            return owner_.check_flush(change_.serial);
        }
        promise(owner_.last_serial_);
        for (uint64_t block = change_.first; force_unit_access && change_.covers(block); ++block) {
            if (!is_on_medium(block)) {
                return owner_.judge_.fail(
                    Rule::honest_flush,
                    fmt::format("{} had FUA, and block {} is not on the medium", label(), block));
            }
        }
    }

    // The buffer rests, poisoned, for the whole of the next request.
    void retire_buffer() {
        const size_t used = has_data() ? length : 0;
        for (const auto& hca : owner_.tree_->hcas()) {
            const verbs::DmaAdapter& adapter = hca->dma_adapter();
            for (const size_t at : {size_t{0}, used - 1}) {
                if (used > 0 && adapter.live_mappings() > 0 &&
                    adapter.address_of({buffer + at, 1})) {
                    owner_.judge_.fail(Rule::one_completion,
                                       label() + " completed while mapped on " + hca->name);
                }
            }
        }
        if (!is_poisoned(ConstBytes(resting_).first(poisoned_))) {
            owner_.judge_.fail(Rule::one_completion, "the buffer of the request before " + label() +
                                                         " was written after it had completed");
        }
        std::memset(buffer, kPoison, used);
        poisoned_ = used;
        active_.swap(resting_);
    }

    Workload& owner_;
    size_t block_size_;
    size_t blocks_;
    uint64_t first_block_;
    ExtentModel model_;
    // By block, the last serial that had been given out when a write or a zeroing succeeded there.
    // 0 if no flush has to answer for the block: one has, or another change has begun.
    std::vector<uint32_t> promised_at_;
    std::vector<std::byte> active_;
    std::vector<std::byte> resting_;
    size_t poisoned_ = 0;
    Change change_;  // also numbers and places a read or a flush
    Landing landing_ = Landing::safe;
    bool is_in_flight_ = false;
    Timer pause_;
};

Workload::Workload(Scheduler& scheduler, Random& random, Judge& judge,
                   const WorkloadOptions& options)
    : scheduler_(scheduler), random_(random), judge_(judge), options_(options) {
    for (size_t index = 0; index < options.depth; ++index) {
        workers_.push_back(std::make_unique<Worker>(*this, index));
    }
}

Workload::~Workload() = default;

void Workload::attach(mpio::BlockDevice& disk, const verbs::DeviceTree& tree) {
    disk_ = &disk;
    tree_ = &tree;
    // A host answers only for the writes that it made itself.
    has_cached_write_ = false;
    unreported_loss_.reset();
    forget_promises();
    for (const auto& worker : workers_) {
        worker->hurry();
    }
}

void Workload::detach() {
    disk_ = nullptr;
    if (in_flight_ > 0) {
        judge_.fail(Rule::one_completion,
                    fmt::format("{} requests outlived their disk", in_flight_));
    }
}

void Workload::watch(SimStore& store) {
    store_ = &store;
    store.observe(std::bind_front(&Workload::on_store_request, this));
}

void Workload::on_store_request(const target::StoreRequest& request) {
    if (request.operation == target::StoreOperation::read) {
        return;
    }
    if (request.operation == target::StoreOperation::flush) {
        judge_.trace("store", "flushed");
        has_cached_write_ = false;
        for (const auto& worker : workers_) {
            worker->on_cache_emptied(/*is_lost=*/false);
        }
        return;
    }
    const size_t block_size = options_.block_size;
    if (judge_.is_tracing()) {
        judge_.trace("store", "{} blocks from {} get {}", request.length / block_size,
                     request.offset / block_size,
                     describe_block(store_->bytes().subspan(request.offset, block_size)));
    }
    for (uint64_t at = request.offset; at < request.offset + request.length; at += block_size) {
        Worker* worker = worker_at(at);
        if (worker == nullptr) {
            return judge_.fail(
                Rule::right_data,
                fmt::format("block {} changed, which no request named", at / block_size));
        }
        worker->on_landing(at / block_size, store_->bytes().subspan(at, block_size),
                           request.durable);
    }
}

void Workload::note_cache_loss() {
    if (std::exchange(has_cached_write_, false) && !unreported_loss_) {
        unreported_loss_ = last_serial_;
    }
    for (const auto& worker : workers_) {
        worker->on_cache_emptied(/*is_lost=*/true);
    }
}

void Workload::note_rollback(uint64_t block) {
    const uint64_t offset = block * options_.block_size;
    worker_at(offset)->on_rollback(block, store_->bytes().subspan(offset, options_.block_size));
}

void Workload::check_flush(uint32_t serial) {
    for (const auto& worker : workers_) {
        if (const std::optional<uint64_t> block = worker->find_broken_promise(serial)) {
            judge_.fail(Rule::honest_flush,
                        fmt::format("flush {} succeeded, though the last change of block {} is not "
                                    "on the medium",
                                    serial, *block));
        }
    }
}

void Workload::forget_promises() {
    for (const auto& worker : workers_) {
        worker->forget_promises();
    }
}

void Workload::hurry() {
    is_stopped_ = false;
    for (const auto& worker : workers_) {
        worker->hurry();
    }
}

Workload::Worker* Workload::worker_at(uint64_t offset) const {
    if (offset < options_.start || offset >= options_.end()) {
        return nullptr;
    }
    return workers_[(offset - options_.start) / options_.block_size / options_.max_sectors].get();
}

std::optional<ConstBytes> Workload::buffer_for(uint64_t offset, uint64_t length, bool reads) const {
    const Worker* worker = worker_at(offset);
    return worker != nullptr ? worker->buffer_for(offset, length, reads) : std::nullopt;
}

bool Workload::matches(ConstBytes contents) const {
    return std::ranges::all_of(workers_,
                               [&](const auto& worker) { return worker->matches(contents); });
}

}  // namespace twinpath::sim
