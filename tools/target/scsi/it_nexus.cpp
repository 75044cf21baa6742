#include "tools/target/scsi/it_nexus.hpp"

#include <bit>
#include <utility>

namespace twinpath::target {
namespace {

using scsi::SenseCode;

constexpr std::array kAttentionsByUrgency{
    SenseCode::power_on_or_reset,       SenseCode::lun_reset,
    SenseCode::reservations_preempted,  SenseCode::reservations_released,
    SenseCode::registrations_preempted, SenseCode::access_state_changed,
    SenseCode::capacity_changed,
};

uint8_t bit_of(SenseCode code) {
    const auto* found = std::ranges::find(kAttentionsByUrgency, code);
    assert(found != kAttentionsByUrgency.end());
    return static_cast<uint8_t>(1U << (found - kAttentionsByUrgency.begin()));
}

}  // namespace

void ItNexus::raise_attention(uint32_t lun, SenseCode code) {
    if (lun >= attentions_.size()) {
        attentions_.resize(lun + 1);
    }
    attentions_[lun] |= bit_of(code);
}

void ItNexus::note_login(const Visitor& visitor, bool is_twinpath) {
    visitor_ = visitor;
    is_twinpath_ = is_twinpath;
    barred_luns_.clear();
}

void ItNexus::note_preemption(uint32_t lun) {
    if (is_twinpath_) {
        barred_luns_.insert(lun);
    }
}

void ItNexus::clear_attentions(uint32_t lun) {
    barred_luns_.erase(lun);
    if (lun < attentions_.size()) {
        attentions_[lun] = 0;
    }
}

std::optional<SenseCode> ItNexus::take_attention(uint32_t lun) {
    if (lun < attentions_.size() && attentions_[lun] != 0) {
        const SenseCode code = kAttentionsByUrgency[std::countr_zero(attentions_[lun])];
        attentions_[lun] ^= bit_of(code);
        return code;
    }
    if (std::exchange(luns_changed_, false)) {
        return SenseCode::luns_changed;
    }
    return std::nullopt;
}

std::optional<ItNexus::Announcement> ItNexus::take_announcement() {
    if (std::exchange(luns_changed_, false)) {
        return Announcement{0, SenseCode::luns_changed};
    }
    const uint8_t capacity_changed = bit_of(SenseCode::capacity_changed);
    for (uint32_t lun = 0; lun < attentions_.size(); ++lun) {
        if ((attentions_[lun] & capacity_changed) != 0) {
            attentions_[lun] ^= capacity_changed;
            return Announcement{lun, SenseCode::capacity_changed};
        }
    }
    return std::nullopt;
}

}  // namespace twinpath::target
