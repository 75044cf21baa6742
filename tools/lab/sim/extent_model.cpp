#include "tools/lab/sim/extent_model.hpp"

#include <fmt/core.h>

namespace twinpath::sim {
namespace {

// At the start of a block. The low byte of the serial fills the rest.
struct Label {
    Be32 serial;
    Be32 block;
};

bool is_filled_with(ConstBytes data, std::byte value) {
    return data.front() == value && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0;
}

bool is_stamped(ConstBytes data, const Change& change, uint64_t block) {
    if (change.zeroes) {
        return is_filled_with(data, std::byte{0});
    }
    const Label label = *load<Label>(data);
    return label.serial.get() == change.serial && label.block.get() == block &&
           is_filled_with(data.subspan(sizeof(label)), static_cast<std::byte>(change.serial));
}

}  // namespace

void stamp(Bytes data, const Change& change, uint64_t block) {
    std::memset(data.data(), static_cast<uint8_t>(change.serial), data.size());
    store(data, 0, Label{change.serial, static_cast<uint32_t>(block)});
}

uint32_t serial_in(ConstBytes data) {
    return load<Label>(data)->serial.get();
}

std::string describe_block(ConstBytes data) {
    const Label label = *load<Label>(data);
    if (is_filled_with(data, std::byte{0})) {
        return "zeros";
    }
    if (is_filled_with(data, data.front()) ||
        !is_stamped(data, {.serial = label.serial.get()}, label.block.get())) {
        return "garbage";
    }
    return fmt::format("write {} for block {}", label.serial.get(), label.block.get());
}

void ExtentModel::begin(const Change& change) {
    current_ = change;
    last_serial_ = change.serial;
}

void ExtentModel::end(bool succeeded) {
    const Change change = *current_;
    current_.reset();
    if (succeeded) {
        std::fill_n(&acknowledged_.at(change.first - first_), change.count, change);
    } else {
        failed_.push_back(change);
    }
}

void ExtentModel::note_rollback(uint64_t block, ConstBytes data) {
    const uint32_t serial = serial_in(data);
    survivors_.emplace(block, Survivor{{.serial = serial, .zeroes = serial == 0}, last_serial_});
}

bool ExtentModel::is_acknowledged(uint64_t block, ConstBytes data) const {
    return is_stamped(data, acknowledged_.at(block - first_), block);
}

bool ExtentModel::may_hold(uint64_t block, ConstBytes data) const {
    if (latest(block) == 0 || is_acknowledged(block, data) || may_land(block, data)) {
        return true;
    }
    const auto [first, last] = survivors_.equal_range(block);
    return std::any_of(first, last, [&](const auto& entry) {
        const Survivor& survivor = entry.second;
        return latest(block) <= survivor.last_serial && is_stamped(data, survivor.change, block);
    });
}

bool ExtentModel::may_land(uint64_t block, ConstBytes data) const {
    const auto explains = [&](const Change& change) {
        return change.covers(block) && change.serial > latest(block) &&
               is_stamped(data, change, block);
    };
    return (current_ && explains(*current_)) || std::ranges::any_of(failed_, explains);
}

}  // namespace twinpath::sim
