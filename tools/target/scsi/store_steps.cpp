#include "tools/target/scsi/store_steps.hpp"

#include "tools/target/scsi/reply.hpp"
#include "transport/scsi/lba_status.hpp"

namespace twinpath::target {
namespace {

struct UnmapHeader {
    Be16 data_length;
    Be16 descriptors_length;
    Reserved<4> reserved{};
};

struct UnmapDescriptor {
    Be64 first;
    Be32 count;
    Reserved<4> reserved{};
};
static_assert(sizeof(UnmapHeader) == 8 && sizeof(UnmapDescriptor) == 16);

// A last descriptor that is cut short is ignored, as SBC asks.
std::span<const UnmapDescriptor> unmap_descriptors(ConstBytes parameters) {
    const auto header = load<UnmapHeader>(parameters);
    if (!header) {
        return {};
    }
    const ConstBytes list = parameters.subspan(sizeof(UnmapHeader));
    const size_t length = std::min<size_t>(header->descriptors_length.get(), list.size());
    return {reinterpret_cast<const UnmapDescriptor*>(list.data()),
            length / sizeof(UnmapDescriptor)};
}

Outcome check_unmap(ConstBytes parameters, const Geometry& geometry) {
    if (!parameters.empty() && parameters.size() < sizeof(UnmapHeader)) {
        return kBadParameterLength;
    }
    const auto descriptors = unmap_descriptors(parameters);
    uint64_t blocks = 0;
    for (const UnmapDescriptor& descriptor : descriptors) {
        if (!fits_within(descriptor.first.get(), descriptor.count.get(), geometry.blocks)) {
            return kOutOfRange;
        }
        blocks += descriptor.count.get();
    }
    const bool is_too_much =
        descriptors.size() > kMaxUnmapDescriptors || blocks > kMaxUnmapBytes / geometry.block_size;
    return is_too_much ? kInvalidParameter : kGood;
}

// Leaves the buffer empty for a pattern of zeros, and otherwise full of the pattern.
void expand_pattern(Task& task) {
    const ConstBytes pattern = task.buffer.first(task.plan.data_length);
    if (is_all_zeros(pattern)) {
        task.buffer = {};
    }
    for (size_t offset = pattern.size(); offset < task.buffer.size(); offset += pattern.size()) {
        copy_bytes(pattern, task.buffer.subspan(offset));
    }
}

bool set_step(Task& task, StoreOperation operation, uint64_t offset, uint64_t length) {
    const bool has_data = operation == StoreOperation::read || operation == StoreOperation::write;
    task.operation = operation;
    task.offset = offset;
    task.length = length;
    task.data = has_data ? task.buffer.first(length) : Bytes{};
    task.durable = task.plan.force_unit_access && modifies_medium(task.plan.action);
    return true;
}

bool load_read_step(Task& task, uint32_t step) {
    // With FUA, what is read must be on the medium.
    const uint32_t flushes = task.plan.force_unit_access ? 1 : 0;
    if (step < flushes) {
        return set_step(task, StoreOperation::flush, 0, 0);
    }
    return step == flushes && !task.buffer.empty() &&
           set_step(task, StoreOperation::read, task.plan.offset, task.buffer.size());
}

bool load_unmap_step(Task& task, uint32_t step, const Geometry& geometry) {
    uint32_t steps_to_skip = step;
    for (const UnmapDescriptor& descriptor : unmap_descriptors(task.buffer)) {
        const uint64_t count = descriptor.count.get();
        if (count > 0 && steps_to_skip-- == 0) {
            return set_step(task, StoreOperation::discard,
                            descriptor.first.get() * geometry.block_size,
                            count * geometry.block_size);
        }
    }
    return false;
}

bool load_write_same_step(Task& task, uint32_t step) {
    const Plan& plan = task.plan;
    if (task.buffer.empty()) {
        const auto operation = plan.may_unmap ? StoreOperation::discard : StoreOperation::zero;
        return step == 0 && set_step(task, operation, plan.offset, plan.length);
    }
    const uint64_t done = step * task.buffer.size();
    return done < plan.length && set_step(task, StoreOperation::write, plan.offset + done,
                                          std::min(plan.length - done, task.buffer.size()));
}

// A block is deallocated only if all of it lies in a hole.
std::vector<scsi::LbaStatusDescriptor> describe_holes(const Task& task, uint32_t block_size) {
    using Descriptor = scsi::LbaStatusDescriptor;
    std::vector<Descriptor> descriptors;
    uint64_t next = task.offset / block_size;
    const auto describe_up_to = [&](uint64_t end, uint8_t provisioning) {
        if (end > next) {
            descriptors.push_back({next, static_cast<uint32_t>(end - next), provisioning});
            next = end;
        }
    };
    for (const ByteRange hole : task.holes) {
        const uint64_t first = (hole.start + block_size - 1) / block_size;
        if (const uint64_t end = hole.end / block_size; first < end) {
            describe_up_to(first, Descriptor::kMapped);
            describe_up_to(end, Descriptor::kDeallocated);
        }
    }
    describe_up_to((task.offset + task.length + block_size - 1) / block_size, Descriptor::kMapped);
    return descriptors;
}

// The step after the store's writes the answer.
bool load_lba_status_step(Task& task, uint32_t step, const Geometry& geometry) {
    const size_t room =
        (std::max(task.buffer.size(), scsi::lba_status_size(1)) - sizeof(scsi::LbaStatusHeader)) /
        sizeof(scsi::LbaStatusDescriptor);
    if (step == 0) {
        task.holes.clear();
        task.max_holes = std::min((room + 1) / 2, kMaxMappedHoles);
        return set_step(task, StoreOperation::map, task.plan.offset, task.plan.length);
    }
    std::vector<scsi::LbaStatusDescriptor> descriptors = describe_holes(task, geometry.block_size);
    descriptors.resize(std::min(descriptors.size(), room));
    const auto size = static_cast<uint32_t>(scsi::lba_status_size(descriptors.size()));
    Reply reply(task.buffer);
    reply.put(scsi::LbaStatusHeader{.length = size - uint32_t{sizeof(Be32)}});
    reply.append(std::as_bytes(std::span(descriptors)));
    task.plan.data_length = std::min(task.plan.data_length, size);
    return false;
}

}  // namespace

Outcome prepare_steps(Task& task, const Geometry& geometry) {
    if (task.plan.action == Action::unmap) {
        return check_unmap(task.buffer, geometry);
    }
    if (task.plan.action == Action::write_same) {
        expand_pattern(task);
    }
    return kGood;
}

bool load_step(Task& task, uint32_t step, const Geometry& geometry) {
    const Plan& plan = task.plan;
    switch (plan.action) {
        case Action::read:
            return load_read_step(task, step);
        case Action::lba_status:
            return load_lba_status_step(task, step, geometry);
        case Action::write:
            return step == 0 && plan.length > 0 &&
                   set_step(task, StoreOperation::write, plan.offset, plan.length);
        case Action::flush:
            return step == 0 && set_step(task, StoreOperation::flush, 0, 0);
        case Action::unmap:
            return load_unmap_step(task, step, geometry);
        case Action::write_same:
            return load_write_same_step(task, step);
        default:
            return false;
    }
}

Outcome outcome_of_failure(StoreOperation operation, StoreResult result) {
    using scsi::SenseCode;
    using scsi::SenseKey;
    if (operation == StoreOperation::read || operation == StoreOperation::map) {
        return Outcome::check(SenseKey::medium_error, SenseCode::unrecovered_read_error);
    }
    if (result == StoreResult::no_space) {
        return Outcome::check(SenseKey::data_protect, SenseCode::space_allocation_failed);
    }
    return Outcome::check(SenseKey::medium_error, SenseCode::write_error);
}

bool is_all_zeros(ConstBytes bytes) {
    return std::ranges::all_of(bytes, [](std::byte value) { return value == std::byte{0}; });
}

}  // namespace twinpath::target
