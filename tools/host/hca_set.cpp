#include "tools/host/hca_set.hpp"

#include <fmt/core.h>

#include <array>
#include <random>

#include "hca_emu/hca.hpp"
#include "hca_emu/link/host_interface.hpp"
#include "hca_emu/link/roce_link.hpp"
#include "hca_emu/link/shm_link.hpp"
#include "hca_emu/wire/ip_headers.hpp"
#include "transport/ibverbs/provider.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath::host {
namespace {

constexpr size_t kMaxHcas = 32;
constexpr Duration kArrivalInterval = 250ms;

Result<void> apply_link_fault(const HcaSet::Hca& hca, std::span<const std::string> words,
                              events::Sink& events) {
    if (hca.link == nullptr) {
        return Error{Errc::unsupported,
                     hca.name + " is a kernel device; break its link with 'ip link' instead"};
    }
    const std::string kind = lower_case(words.front());
    if (kind == "clear" && words.size() == 1) {
        hca.link->clear();
        events.record(events::kAdmin, {}, hca.name + ": faults cleared");
    } else if (kind == "release" && words.size() == 1) {
        hca.link->release_held();
    } else {
        const Result<emu::LinkFault> fault = emu::parse_link_fault(words);
        TWINPATH_TRY(fault);
        hca.link->inject(*fault);
        events.record(events::kAdmin, {}, hca.name + ": fault injected: " + fault->to_string());
    }
    return {};
}

}  // namespace

SocketHolder holder_of(const IpAddress& address, const HcaSetOptions& options) {
    return options.link == LinkKind::shm ? SocketHolder::of_abstract(emu::shm_link_name(address))
                                         : SocketHolder::of_udp({address, emu::kRoceUdpPort});
}

std::string read_pci_id(verbs::Device& device) {
    const auto context = device.um_open_ca({});
    std::array<uint8_t, 4> ids{};  // two little-endian words
    const verbs::VendorCall call{.command = verbs::VendorCommand::read_configuration_space,
                                 .output = std::as_writable_bytes(std::span(ids))};
    if (!context || !(*context)->ci_call(call)) {
        return {};
    }
    return fmt::format("{:02x}{:02x}:{:02x}{:02x}", ids[1], ids[0], ids[3], ids[2]);
}

uint64_t fresh_seed() {
    std::random_device entropy;
    return std::uniform_int_distribution<uint64_t>()(entropy);
}

Result<void> HcaSet::start(std::span<const IpAddress> addresses) {
    for (const IpAddress& address : addresses) {
        TWINPATH_TRY(open(address, Phase::starting));
    }
    if (options_.provider != Provider::emulated || options_.link != LinkKind::roce) {
        return {};
    }
    for (const Hca& hca : hcas_) {
        if (const auto interface = emu::HostInterface::find(hca.address); !interface) {
            awaited_.push_back(hca.address);
            if (awaited_.size() == hcas_.size()) {
                return interface.error();
            }
        }
    }
    for (const Hca& hca : hcas_) {
        if (std::ranges::count(awaited_, hca.address) > 0) {
            log::warning("{} is not an address of this host yet, so {} is down until it is",
                         hca.address.to_string(), hca.name);
            look_again_.arm_after(kArrivalInterval);
        }
    }
    return {};
}

// Only for the log: the link finds its carrier by itself.
void HcaSet::note_arrivals() {
    std::erase_if(awaited_, [this](const IpAddress& address) {
        const auto hca = std::ranges::find(hcas_, address, &Hca::address);
        if (hca != hcas_.end() && hca->link->has_carrier()) {
            log::info("{} has come, and {} is up", address.to_string(), hca->name);
            return true;
        }
        return hca == hcas_.end();
    });
    if (!awaited_.empty()) {
        look_again_.arm_after(kArrivalInterval);
    }
}

Result<HcaSet::Hca> HcaSet::open(const IpAddress& address, Phase phase) {
    if (const auto found = std::ranges::find(hcas_, address, &Hca::address); found != hcas_.end()) {
        return *found;
    }
    if (hcas_.size() == kMaxHcas) {
        return Error{Errc::exhausted,
                     fmt::format("a process has at most {} HCAs; use fewer addresses", kMaxHcas)};
    }
    Hca hca{.address = address};
    for (size_t number = 0; hca.name.empty() || reserved_names_.contains(hca.name) ||
                            std::ranges::count(hcas_, hca.name, &Hca::name) > 0;
         ++number) {
        hca.name = name_of(number);
    }
    if (options_.provider == Provider::emulated) {
        TWINPATH_TRY(open_emulated(hca, phase));
    } else if (options_.capture_file) {
        return Error{Errc::invalid_argument,
                     "--capture sees only emulated HCAs; use tcpdump for a kernel device"};
    } else {
        TWINPATH_ASSIGN(hca.device, ibverbs::open_device(loop_, address,
                                                         {static_cast<uint8_t>(options_.dscp)}));
    }
    hca.pci_id = read_pci_id(*hca.device);
    hcas_.push_back(hca);
    return hca;
}

Result<void> HcaSet::open_emulated(Hca& hca, Phase phase) {
    if (options_.capture_file && !capture_) {
        TWINPATH_ASSIGN(capture_, emu::CaptureFile::create(*options_.capture_file));
    }
    Result<std::unique_ptr<emu::Link>> wire = open_link(hca.address, phase);
    TWINPATH_TRY(wire);
    auto link = std::make_unique<emu::FaultyLink>(loop_, *std::move(wire), fresh_seed());
    hca.link = link.get();
    // A capture would not show what is on the wire.
    const bool takes_bundles = options_.link == LinkKind::roce && !options_.plain_roce && !capture_;
    hca.device = emu::create_hca(
        loop_, std::move(link),
        {.seed = fresh_seed(), .takes_bundles = takes_bundles, .siblings = siblings_});
    return {};
}

Result<std::unique_ptr<emu::Link>> HcaSet::open_link(const IpAddress& address, Phase phase) {
    if (options_.link == LinkKind::shm) {
        return take_from_predecessor(
            phase,
            [&] { return emu::open_shm_link(loop_, {.address = address, .capture = capture_}); },
            [&] { return holder_of(address, options_); },
            "on the shm link, the address " + address.to_string(),
            "stop that, or give this HCA an address of its own");
    }
    const emu::RoceLinkOptions options{.address = address,
                                       .capture = capture_,
                                       .late_address = phase == Phase::starting
                                                           ? emu::LateAddress::awaited
                                                           : emu::LateAddress::refused,
                                       .dscp = static_cast<uint8_t>(options_.dscp)};
    return take_udp_port(phase, {address, emu::kRoceUdpPort},
                         [&] { return emu::open_roce_link(loop_, options); });
}

void HcaSet::close(std::string_view name) {
    std::erase_if(hcas_, [name](const Hca& hca) { return hca.name == name; });
}

Result<void> HcaSet::apply_fault(std::span<const std::string> words, events::Sink& events) {
    if (words.size() < 2) {
        return Error{Errc::invalid_argument, "name an HCA and a fault, as in 'fault hca0 cut'"};
    }
    const std::string name = lower_case(words.front());
    if (name != "all" && std::ranges::count(hcas_, name, &Hca::name) == 0) {
        return Error{Errc::not_found, "there is no HCA named " + quoted_text(words.front()) +
                                          "; 'twinpath hca' lists them"};
    }
    for (const Hca& hca : hcas_) {
        if (name == "all" || name == hca.name) {
            TWINPATH_TRY(apply_link_fault(hca, words.subspan(1), events));
        }
    }
    return {};
}

}  // namespace twinpath::host
