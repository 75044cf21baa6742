#include "test/support/workload.hpp"

namespace twinpath::test {
namespace {

using mpio::Operation;

constexpr size_t kSector = 512;
// A sector's stamp says which write it holds. 0 stands for zeros.
constexpr uint64_t kUnknown = UINT64_MAX;
constexpr uint64_t kPoison = 0xdeaddeaddeaddead;

constexpr std::array kMix{Operation::read,  Operation::read,  Operation::read,
                          Operation::write, Operation::write, Operation::write,
                          Operation::trim,  Operation::flush, Operation::write_zeroes};

void fill_sector(std::byte* sector, uint64_t stamp) {
    std::memset(sector, static_cast<uint8_t>(stamp), kSector);
    std::memcpy(sector, &stamp, sizeof(stamp));
}

bool holds(const std::byte* sector, uint64_t stamp) {
    std::array<std::byte, kSector> expected;
    fill_sector(expected.data(), stamp);
    return stamp == kUnknown || std::memcmp(sector, expected.data(), kSector) == 0;
}

}  // namespace

// Has one request in flight, within a stretch of the disk that is its own.
class Workload::Worker final : public mpio::Request {
public:
    Worker(Workload& owner, size_t index)
        : owner_(owner),
          start_(index * owner.options_.max_sectors * kSector),
          model_(owner.options_.max_sectors, kUnknown),
          active_(model_.size() * kSector),
          resting_(active_.size()),
          pause_(owner.stack_.scheduler, [this] { issue(); }) {
        pause_.arm_after(0s);
    }

    bool matches(const TestStore& store) const {
        return agrees(store.peek(start_, active_.size()).data(), 0, model_.size());
    }

private:
    bool agrees(const std::byte* data, size_t first, size_t count) const {
        for (size_t i = 0; i < count; ++i) {
            if (!holds(data + i * kSector, model_[first + i])) {
                return false;
            }
        }
        return true;
    }

    void issue() {
        if (owner_.is_stopping_) {
            return;
        }
        Random& random = owner_.stack_.random;
        operation = kMix.at(random.below(kMix.size()));
        first_ = random.below(model_.size());
        count_ = operation == Operation::flush ? 0 : 1 + random.below(model_.size() - first_);
        offset = start_ + first_ * kSector;
        length = count_ * kSector;
        buffer = active_.data();
        force_unit_access = random.chance(0.2);
        stamp_ = operation == Operation::write ? ++owner_.last_stamp_ : 0;
        for (size_t i = 0; i < count_; ++i) {
            fill_sector(buffer + i * kSector, operation == Operation::write ? stamp_ : kPoison);
        }
        is_in_flight_ = true;
        ++owner_.in_flight_;
        owner_.disk_.submit(*this);
    }

    void on_complete(mpio::IoStatus status) override {
        ASSERT_TRUE(std::exchange(is_in_flight_, false)) << "a request completed twice";
        Stack& stack = owner_.stack_;
        const bool is_ok = status == mpio::IoStatus::ok;
        --owner_.in_flight_;
        ++owner_.completed;
        owner_.errors += is_ok ? 0 : 1;
        owner_.longest = std::max(owner_.longest, stack.scheduler.now() - progress.submitted_at);
        if (operation != Operation::read) {
            std::fill_n(model_.data() + first_, count_, is_ok ? stamp_ : kUnknown);
        } else if (is_ok) {
            EXPECT_TRUE(agrees(buffer, first_, count_)) << "wrong data at " << offset;
        }
        retire_buffer();
        const auto max_pause = static_cast<uint64_t>(owner_.options_.max_pause.count());
        pause_.arm_after(Duration(stack.random.below(max_pause + 1)));
    }

    // The buffer rests, poisoned, for the whole of the next request.
    void retire_buffer() {
        for (const auto& hca : owner_.stack_.host->tree.hcas()) {
            EXPECT_FALSE(hca->dma_adapter().address_of({buffer, kSector})) << "still mapped";
        }
        bool is_untouched = true;
        for (size_t i = 0; i < poisoned_; ++i) {
            is_untouched = is_untouched && holds(resting_.data() + i * kSector, kPoison);
        }
        EXPECT_TRUE(is_untouched) << "a buffer was written after its request had completed";
        for (size_t i = 0; i < count_; ++i) {
            fill_sector(buffer + i * kSector, kPoison);
        }
        poisoned_ = count_;
        active_.swap(resting_);
    }

    Workload& owner_;
    uint64_t start_;
    std::vector<uint64_t> model_;
    Buffer active_;
    Buffer resting_;
    size_t poisoned_ = 0;
    size_t first_ = 0;
    size_t count_ = 0;
    uint64_t stamp_ = 0;
    bool is_in_flight_ = false;
    Timer pause_;
};

Workload::Workload(Stack& stack, mpio::Disk& disk, const WorkloadOptions& options)
    : stack_(stack), disk_(disk), options_(options) {
    for (size_t index = 0; index < options.depth; ++index) {
        workers_.push_back(std::make_unique<Worker>(*this, index));
    }
}

Workload::~Workload() {
    if (in_flight_ > 0) {
        stack_.host->multipath->shut_down();
    }
}

void Workload::stop(Duration limit) {
    is_stopping_ = true;
    stack_.await([this] { return in_flight_ == 0; }, limit);
}

bool Workload::matches(const TestStore& store) const {
    return std::ranges::all_of(workers_,
                               [&](const auto& worker) { return worker->matches(store); });
}

}  // namespace twinpath::test
