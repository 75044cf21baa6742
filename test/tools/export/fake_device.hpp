#pragma once

#include <functional>
#include <vector>

#include "mpio/disk/block_device.hpp"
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
        bool must_deallocate;
    };

    static constexpr std::byte kTrimmed{0xdd};

    FakeDevice(Scheduler& scheduler, const mpio::Geometry& geometry, std::string wwid = "naa.1",
               uint64_t seed = 1);

    const std::string& wwid() const override { return wwid_; }
    mpio::Geometry geometry() const override { return geometry_; }
    void submit(mpio::Request& request) override;
    mpio::CacheLosses cache_losses() const override { return losses; }

    void stall() { stalled_ = true; }
    // Stalls when a request that matches arrives.
    void stall_at(std::function<bool(const mpio::Request&)> matches) {
        stalls_ = std::move(matches);
    }
    void resume();
    void fail_with(mpio::IoStatus status) { status_ = status; }

    bool is_holding_requests() const { return stalled_ && !queue_.empty(); }
    size_t queued() const { return queue_.size(); }
    Buffer contents(uint64_t offset, size_t length) const;

    // A name under which other processes can open the contents.
    std::string image_path() const;
    void use_image(const std::string& path);

    size_t count(mpio::Operation operation) const;
    std::vector<Record> completed;
    mpio::CacheLosses losses;
    mpio::Allocation holes = mpio::Allocation::zeros;  // what block_status calls them

private:
    void complete_some();
    void map(mpio::Request& request) const;
    void apply(mpio::Request& request);

    mpio::Geometry geometry_;
    std::string wwid_;
    Random random_;
    FileDescriptor image_;
    std::function<bool(const mpio::Request&)> stalls_;
    bool stalled_ = false;
    mpio::IoStatus status_ = mpio::IoStatus::ok;
    std::vector<mpio::Request*> queue_;
    Timer timer_;
};

}  // namespace twinpath::test
