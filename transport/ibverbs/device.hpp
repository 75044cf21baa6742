#pragma once

#include "transport/ibverbs/attachment.hpp"
#include "transport/ibverbs/memory.hpp"
#include "transport/ibverbs/provider.hpp"
#include "transport/io/event_loop.hpp"

namespace twinpath::ibverbs {

// Whichever of the kernel's devices has one address. When that is removed, this waits for the next.
class Device final : public verbs::Device, public std::enable_shared_from_this<Device> {
public:
    // What the provider counts for itself.
    struct Tallies {
        uint64_t registrations = 0;
        uint64_t refused_registrations = 0;
        uint64_t window_binds = 0;
        uint64_t waits_for_memory = 0;
    };

    // None of these may call a consumer.
    class Follower : public ListHook {
    public:
        virtual void on_device_leaving() = 0;
        // A moment later, in which consumers have wound their connections up.
        virtual void on_device_gone() = 0;
        virtual Result<void> on_device_back() = 0;

    protected:
        ~Follower() = default;
    };

    Device(EventLoop& loop, const DeviceOptions& options, Attachment attachment);

    const verbs::DeviceAttributes& attributes() const override { return attributes_; }
    verbs::PortAttributes query_port() const override;
    Result<IpAddress> query_gid(uint32_t index) const override;

    Result<std::unique_ptr<verbs::Context>> open_ca(const verbs::OpenOptions& options) override;
    Result<std::unique_ptr<verbs::Context>> um_open_ca(const verbs::OpenOptions& options) override;

    verbs::DeviceUsage usage() const override;
    uint64_t dma_faults() const override { return 0; }
    std::vector<verbs::Counter> counters() const override;

    EventLoop& loop() const { return loop_; }
    const IpAddress& address() const { return address_; }
    const DeviceOptions& options() const { return options_; }
    // Of the latest kernel device.
    const Traits& traits() const { return traits_; }
    // An error while there is none.
    Result<const Attachment*> attachment() const;

    void add_follower(Follower& follower) { followers_.push_back(follower); }
    void note_removal();

    // The start of a range that this has never given out, for a region's own addresses.
    uint64_t fresh_addresses(size_t length) {
        return std::exchange(next_fresh_address_, next_fresh_address_ + length);
    }
    // Every registration passes here. The device knows the memory by `address`.
    Result<Owned<ibv_mr>> register_memory(ibv_pd& domain, Bytes memory, uint64_t address,
                                          unsigned access);
    // The error of a call that pins `wanted` bytes, or 0 if only the device knows how many. If it
    // lacked memory, the staging pools make room for the next attempt.
    Error refusal(int error_number, size_t wanted, std::string_view action,
                  std::string_view next_step);

    IdentityDmaAdapter& dma_adapter() { return dma_adapter_; }
    RegionTable& regions() { return regions_; }
    verbs::DeviceUsage& live_objects() { return live_objects_; }
    Tallies& tallies() { return tallies_; }

private:
    enum class Presence { present, leaving, gone };

    void let_go();
    void look_for_return();
    Result<void> take_up(Attachment attachment);

    EventLoop& loop_;
    IpAddress address_;
    DeviceOptions options_;
    Presence presence_ = Presence::present;
    std::optional<Attachment> attachment_;
    verbs::DeviceAttributes attributes_;
    Traits traits_;
    IntrusiveList<Follower> followers_;
    Timer next_look_;

    IdentityDmaAdapter dma_adapter_;
    RegionTable regions_;
    verbs::DeviceUsage live_objects_;
    Tallies tallies_;
    uint64_t next_fresh_address_ = uint64_t{1} << 40;
};

}  // namespace twinpath::ibverbs
