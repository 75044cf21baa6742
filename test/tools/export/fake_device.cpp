#include "test/tools/export/fake_device.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

namespace twinpath::test {
namespace {

constexpr Duration kLatency = 20us;

}  // namespace

using mpio::Operation;

FakeDevice::FakeDevice(Scheduler& scheduler, const mpio::Geometry& geometry, std::string wwid,
                       uint64_t seed)
    : geometry_(geometry),
      wwid_(std::move(wwid)),
      random_(seed),
      image_(memfd_create("disk", MFD_CLOEXEC)),
      timer_(scheduler, [this] { complete_some(); }) {
    EXPECT_EQ(ftruncate(image_.get(), static_cast<off_t>(geometry.size)), 0);
}

void FakeDevice::submit(mpio::Request& request) {
    EXPECT_EQ(request.offset % geometry_.block_size, 0U);
    EXPECT_EQ(request.length % geometry_.block_size, 0U);
    EXPECT_EQ(request.length == 0, request.operation == Operation::flush);
    EXPECT_TRUE(fits_within(request.offset, request.length, geometry_.size));
    stalled_ |= stalls_ && stalls_(request);
    queue_.push_back(&request);
    if (!timer_.armed()) {
        timer_.arm_after(kLatency);
    }
}

void FakeDevice::resume() {
    stalled_ = false;
    stalls_ = nullptr;
    timer_.arm_after(kLatency);
}

Buffer FakeDevice::contents(uint64_t offset, size_t length) const {
    Buffer bytes(length);
    EXPECT_EQ(pread(image_.get(), bytes.data(), length, static_cast<off_t>(offset)), length);
    return bytes;
}

std::string FakeDevice::image_path() const {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(image_.get());
}

void FakeDevice::use_image(const std::string& path) {
    image_ = FileDescriptor(open(path.c_str(), O_RDWR | O_CLOEXEC));
}

size_t FakeDevice::count(Operation operation) const {
    return std::ranges::count(completed, operation, &Record::operation);
}

void FakeDevice::complete_some() {
    if (stalled_ || queue_.empty()) {
        return;
    }
    for (uint64_t left = 1 + random_.below(queue_.size()); left > 0; --left) {
        std::swap(queue_[random_.below(queue_.size())], queue_.back());
        mpio::Request& request = *queue_.back();
        queue_.pop_back();
        if (status_ == mpio::IoStatus::ok) {
            apply(request);
        }
        completed.push_back({request.operation, request.offset, request.length,
                             request.force_unit_access, request.may_deallocate,
                             request.must_deallocate});
        request.on_complete(status_);
    }
    timer_.arm_after(kLatency);
}

// Block by block, as the image has them.
void FakeDevice::map(mpio::Request& request) const {
    size_t count = 0;
    for (uint64_t done = 0; done < request.length; done += geometry_.block_size) {
        const uint64_t block = request.offset + done;
        const off_t data = lseek(image_.get(), static_cast<off_t>(block), SEEK_DATA);
        const bool has_data = data >= 0 && std::cmp_less(data, block + geometry_.block_size);
        const mpio::Allocation allocation = has_data ? mpio::Allocation::data : holes;
        if (count == 0 || request.extents[count - 1].allocation != allocation) {
            if (count == request.extents.size()) {
                break;
            }
            request.extents[count++] = {0, allocation};
        }
        request.extents[count - 1].length += geometry_.block_size;
    }
    request.extents = request.extents.first(count);
}

void FakeDevice::apply(mpio::Request& request) {
    const auto offset = static_cast<off_t>(request.offset);
    const auto length = static_cast<off_t>(request.length);
    switch (request.operation) {
        case Operation::read:
            EXPECT_EQ(pread(image_.get(), request.buffer, length, offset), length);
            break;
        case Operation::write:
            EXPECT_EQ(pwrite(image_.get(), request.buffer, length, offset), length);
            break;
        case Operation::trim:
            EXPECT_EQ(pwrite(image_.get(), Buffer(length, kTrimmed).data(), length, offset),
                      length);
            break;
        case Operation::write_zeroes:
            EXPECT_EQ(
                fallocate(image_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length),
                0);
            break;
        case Operation::block_status:
            map(request);
            break;
        case Operation::flush:
            break;
    }
}

}  // namespace twinpath::test
