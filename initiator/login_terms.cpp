#include "initiator/login_terms.hpp"

namespace twinpath::initiator {
namespace {

constexpr uint32_t kSmallestIu = srp::kCommandHeaderSize + sizeof(srp::Descriptor);
constexpr uint32_t kSmallestUsefulImmediateData = 512;

// A kernel device resends only after this long itself, and has no use for a quick teardown.
constexpr uint8_t kKernelAckTimeoutCode = 16;
constexpr uint8_t kLongestAckTimeoutCode = 20;
constexpr Duration kAckTimeoutUnit = 4096ns;

verbs::Mtu half_of(verbs::Mtu mtu) {
    return verbs::Mtu{to_underlying(mtu) / 2};
}

// Room for half as much immediate data, or else for none.
uint32_t next_smaller_iu(uint32_t size) {
    const uint32_t data = size - std::min<uint32_t>(size, srp::kImmediateOffset);
    return data > kSmallestUsefulImmediateData / 2 ? srp::kImmediateOffset + data / 2 : kSmallestIu;
}

}  // namespace

LoginTerms::LoginTerms(const srp::ChannelOptions& configured, const verbs::DeviceAttributes& device)
    : configured_mtu_(configured.max_mtu),
      configured_iu_(configured.max_iu),
      least_ack_timeout_code_(device.retransmits_early ? configured.ack_timeout_code
                                                       : kKernelAckTimeoutCode) {}

void LoginTerms::apply_to(srp::ChannelOptions& options) const {
    options.max_mtu = mtu_;
    options.max_iu = iu_;
    options.ack_timeout_code = ack_timeout_code_;
}

bool LoginTerms::yield_to(const srp::ChannelFailure& failure, verbs::Mtu port_mtu) {
    const bool is_mtu = failure.connection_reject == verbs::RejectReason::invalid_mtu;
    const bool is_iu =
        failure.reject && failure.reject->reason == srp::LoginRejectReason::iu_too_large;
    if (is_mtu && std::min(mtu_, port_mtu) > verbs::Mtu::b256) {
        mtu_ = half_of(std::min(mtu_, port_mtu));
        return true;
    }
    if (is_iu && iu_ > kSmallestIu) {
        iu_ = next_smaller_iu(iu_);
        return true;
    }
    return false;
}

void LoginTerms::yield_to_lack_of_memory() {
    if (iu_ > srp::kImmediateOffset + kSmallestUsefulImmediateData) {
        iu_ = next_smaller_iu(iu_);
    }
}

void LoginTerms::note_lost_packets_of(verbs::Mtu mtu) {
    if (mtu > verbs::Mtu::b1024) {
        mtu_ = half_of(mtu);
        has_avoided_loss_ = true;
    }
}

// Once may be a passing fault. Otherwise the scan cannot see what is wrong, and is overruled.
void LoginTerms::note_stuck_data(verbs::Mtu mtu) {
    const bool is_lasting = has_avoided_loss_ || stuck_at_ == mtu;
    start_over();
    stuck_at_ = mtu;
    if (is_lasting) {
        note_lost_packets_of(mtu);
    }
}

bool LoginTerms::suit_round_trip(Duration round_trip) {
    uint8_t code = least_ack_timeout_code_;
    while (code < kLongestAckTimeoutCode && kAckTimeoutUnit * (1 << code) < round_trip * 3 / 2) {
        ++code;
    }
    return std::exchange(ack_timeout_code_, code) < code;
}

void LoginTerms::start_over() {
    mtu_ = configured_mtu_;
    iu_ = configured_iu_;
    has_avoided_loss_ = false;
    stuck_at_.reset();
}

}  // namespace twinpath::initiator
