#include "tools/target/host/inheritance.hpp"

#include <fcntl.h>

#include "tools/target/options.hpp"
#include "transport/io/units.hpp"

namespace twinpath::target {
namespace {

// Other versions read these names.
constexpr const char* kInstanceName = "target_instance";
constexpr const char* kIncarnationName = "target_cache_incarnation";
constexpr const char* kMemoryPrefix = "memory_of_lun_";
constexpr const char* kImagePrefix = "image_of_lun_";

std::optional<uint64_t> take_inherited_number(const std::string& name) {
    return parse_digits<uint64_t>(host::take_inherited_value(name).value_or(""));
}

std::map<uint32_t, FileDescriptor> take_for_each_lun(const std::string& prefix) {
    std::map<uint32_t, FileDescriptor> files;
    for (uint32_t lun = 0; lun <= kMaxLunNumber; ++lun) {
        if (FileDescriptor file = host::take_inherited_descriptor(prefix + std::to_string(lun))) {
            files[lun] = std::move(file);
        }
    }
    return files;
}

}  // namespace

std::optional<Inheritance> Inheritance::take() {
    const std::optional<uint64_t> instance = take_inherited_number(kInstanceName);
    const std::optional<uint64_t> incarnation = take_inherited_number(kIncarnationName);
    if (!instance || !incarnation) {
        return std::nullopt;
    }
    return Inheritance{.instance = *instance,
                       .cache_incarnation = *incarnation,
                       .memory = take_for_each_lun(kMemoryPrefix),
                       .images = take_for_each_lun(kImagePrefix)};
}

bool Inheritance::has_writeback_failed() const {
    // This writes nothing, and reports the errors of the whole file.
    return std::ranges::any_of(images, [](const auto& image) {
        return sync_file_range(image.second.get(), 0, 1, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
               (errno == EIO || errno == ENOSPC || errno == EDQUOT);
    });
}

void Inheritance::put_into(host::Bequest& bequest) && {
    bequest.values[kInstanceName] = std::to_string(instance);
    bequest.values[kIncarnationName] = std::to_string(cache_incarnation);
    for (auto& [lun, file] : memory) {
        bequest.descriptors[kMemoryPrefix + std::to_string(lun)] = std::move(file);
    }
    for (auto& [lun, file] : images) {
        bequest.descriptors[kImagePrefix + std::to_string(lun)] = std::move(file);
    }
}

}  // namespace twinpath::target
