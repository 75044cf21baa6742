#pragma once

#include <array>
#include <set>

#include "hca_emu/hca.hpp"
#include "hca_emu/link/capture_file.hpp"
#include "hca_emu/link/faulty_link.hpp"
#include "tools/host/socket_holder.hpp"
#include "transport/io/event_loop.hpp"
#include "transport/io/events.hpp"

namespace twinpath::host {

enum class Provider { emulated, ibverbs };
inline constexpr std::array<std::string_view, 2> kProviderNames{"emu", "ibverbs"};

enum class LinkKind { roce, shm };
inline constexpr std::array<std::string_view, 2> kLinkNames{"roce", "shm"};

struct HcaSetOptions {
    Provider provider = Provider::emulated;
    LinkKind link = LinkKind::roce;
    std::optional<std::string> capture_file;
    // The caller's own counts. Only the roce link has work for more.
    uint32_t threads = 1;
    uint32_t dscp = 0;
    bool plain_roce = false;
};

// Who has the address, if it is not free for an emulated HCA. It reads much of /proc.
SocketHolder holder_of(const IpAddress& address, const HcaSetOptions& options);

// As HcaSet::Hca has it.
std::string read_pci_id(verbs::Device& device);

// Different in every call and every run.
uint64_t fresh_seed();

// The HCAs of one process, one for each local address, named hca0, hca1 and so on.
class HcaSet : Pinned {
public:
    struct Hca {
        std::string name;
        IpAddress address;
        std::shared_ptr<verbs::Device> device;
        std::string pci_id;               // "vendor:device", or empty if it is not on a PCI bus
        emu::FaultyLink* link = nullptr;  // the device's; null for a kernel device
    };

    HcaSet(EventLoop& loop, HcaSetOptions options)
        : loop_(loop),
          options_(std::move(options)),
          look_again_(loop, [this] { note_arrivals(); }) {}

    // The HCA that has this address, opened if need be under the lowest free name.
    Result<Hca> open(const IpAddress& address) { return open(address, Phase::running); }
    // Opens those that a process starts with. It waits for a killed process to let go of them. An
    // emulated HCA whose address is not on the host yet is down until it is, but one must be there.
    Result<void> start(std::span<const IpAddress> addresses);
    // Shares one that another set has opened, under the same name.
    void borrow(const Hca& hca) { hcas_.push_back(hca); }
    void close(std::string_view name);

    // Keeps a name from being given out, for an HCA whose address is not known yet.
    void reserve_name(const std::string& name) { reserved_names_.insert(name); }
    void release_name(const std::string& name) { reserved_names_.erase(name); }
    static std::string name_of(size_t number) { return "hca" + std::to_string(number); }

    EventLoop& loop() const { return loop_; }
    const HcaSetOptions& options() const { return options_; }
    const std::vector<Hca>& all() const { return hcas_; }

    // HCA KIND [VALUE]..., where HCA may be "all", and KIND also "clear" or "release".
    Result<void> apply_fault(std::span<const std::string> words, events::Sink& events);

private:
    Result<Hca> open(const IpAddress& address, Phase phase);
    void note_arrivals();
    Result<void> open_emulated(Hca& hca, Phase phase);
    Result<std::unique_ptr<emu::Link>> open_link(const IpAddress& address, Phase phase);

    EventLoop& loop_;
    HcaSetOptions options_;
    std::shared_ptr<emu::CaptureFile> capture_;
    std::shared_ptr<emu::Siblings> siblings_ = std::make_shared<emu::Siblings>();
    std::vector<Hca> hcas_;
    std::set<std::string> reserved_names_;
    std::vector<IpAddress> awaited_;
    Timer look_again_;
};

// What `twinpath hca --json` prints.
std::string status_json(const HcaSet& hcas);

}  // namespace twinpath::host
