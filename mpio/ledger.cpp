#include "mpio/ledger.hpp"

namespace twinpath::mpio {
namespace {

// An entry covers this many epochs ahead, so that reconnecting does not wait for a disk.
constexpr uint64_t kEpochsReserved = 1 << 14;

}  // namespace

LedgerKeeper::LedgerKeeper(Ledger* ledger) : ledger_(ledger) {
    if (ledger != nullptr) {
        inherited_ = ledger->leftovers();
    }
    for (const OpenNexus& entry : inherited_) {
        entries_.emplace(entry.login.nexus, entry);
    }
}

srp::Epoch LedgerKeeper::last_epoch(const srp::Nexus& nexus) const {
    const auto found = entries_.find(nexus);
    return found == entries_.end() ? srp::Epoch{} : found->second.login.epoch;
}

std::vector<initiator::Login> LedgerKeeper::inherited_by(const std::string& wwid) const {
    std::vector<initiator::Login> logins;
    for (const OpenNexus& entry : inherited_) {
        if (entry.wwids.contains(wwid)) {
            logins.push_back(entry.login);
        }
    }
    return logins;
}

Result<void> LedgerKeeper::record(const initiator::Path& path) {
    if (ledger_ == nullptr) {
        return {};
    }
    const initiator::Login& login = path.login();
    OpenNexus& recorded = entries_.try_emplace(login.nexus, OpenNexus{login}).first->second;
    OpenNexus entry = recorded;
    entry.login.can_be_fenced_by_relogin = login.can_be_fenced_by_relogin;
    if (entry.login.epoch <= login.epoch) {
        entry.login.epoch = srp::Epoch{to_underlying(login.epoch) + kEpochsReserved};
    }
    // Such a login has just fenced all that came before it.
    if (login.can_be_fenced_by_relogin && !claimed_.contains(login.nexus)) {
        entry.wwids.clear();
    }
    for (const scsi::LunInfo& lun : path.luns()) {
        entry.wwids.insert(lun.wwid);
    }
    if (entry != recorded || !claimed_.contains(login.nexus)) {
        TWINPATH_TRY(ledger_->record(entry));
        recorded = entry;
        claimed_.insert(login.nexus);
    }
    return {};
}

void LedgerKeeper::close(const std::function<bool(const OpenNexus&)>& is_settled) {
    for (const auto& [nexus, entry] : std::exchange(entries_, {})) {
        if (is_settled(entry)) {
            ledger_->erase(entry);
        }
    }
}

}  // namespace twinpath::mpio
