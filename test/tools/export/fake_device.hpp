#pragma once

#include <vector>

#include "mpio/block_device.hpp"
#include "test/support/pattern.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/random.hpp"
#include "transport/io/scheduler.hpp"

namespace twinpath::test {

// A disk in memory that is as awkward as the interface allows: requests take effect late and in
// random order, a trim leaves rubbish, and a misaligned request fails the test.
class FakeDevice : public mpio::BlockDevice {
public:
    struct Record {
        mpio::Operation operation;
        uint64_t offset;
        uint64_t length;
        bool force_unit_access;
        bool may_deallocate;
    };

    static constexpr std::byte kTrimmed{0xdd};

    FakeDevice(Scheduler& scheduler, const mpio::Geometry& geometry, std::string wwid = "naa.1",
               uint64_t seed = 1);

    const std::string& wwid() const override { return wwid_; }
    mpio::Geometry geometry() const override { return geometry_; }
    void submit(mpio::Request& request) override;

    void stall() { stalled_ = true; }
    void resume();
    void fail_with(mpio::IoStatus status) { status_ = status; }

    size_t queued() const { return queue_.size(); }
    Buffer contents(uint64_t offset, size_t length) const;

    // A name under which other processes can open the contents.
    std::string image_path() const;
    void use_image(const std::string& path);

    size_t count(mpio::Operation operation) const;
    std::vector<Record> completed;

private:
    void complete_some();
    void apply(const mpio::Request& request);

    mpio::Geometry geometry_;
    std::string wwid_;
    Random random_;
    FileDescriptor image_;
    bool stalled_ = false;
    mpio::IoStatus status_ = mpio::IoStatus::ok;
    std::vector<mpio::Request*> queue_;
    Timer timer_;
};

}  // namespace twinpath::test
