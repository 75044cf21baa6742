#include "mpio/fence/ledger.hpp"

namespace twinpath::mpio {
namespace {

// An entry covers this many epochs ahead, so that reconnecting does not wait for a disk.
constexpr uint64_t kEpochsReserved = 1 << 14;

}  // namespace

LedgerKeeper::LedgerKeeper(Ledger* ledger, std::function<Logins()> in_doubt)
    : ledger_(ledger), in_doubt_(std::move(in_doubt)) {
    for (const OpenNexus& entry :
         ledger != nullptr ? ledger->leftovers() : std::vector<OpenNexus>{}) {
        accounts_.emplace(entry.login.nexus, Account{entry, entry.login, entry.wwids});
    }
}

srp::Epoch LedgerKeeper::last_epoch(const srp::Nexus& nexus) const {
    const auto found = accounts_.find(nexus);
    return found == accounts_.end() ? srp::Epoch{} : found->second.stored.login.epoch;
}

std::vector<initiator::Login> LedgerKeeper::inherited_by(const std::string& wwid) const {
    std::vector<initiator::Login> logins;
    for (const auto& [nexus, account] : accounts_) {
        if (account.inherited.contains(wwid)) {
            logins.push_back(account.inherited_login);
        }
    }
    return logins;
}

Result<void> LedgerKeeper::note_scan(const initiator::Path& path) {
    if (ledger_ == nullptr) {
        return {};
    }
    const initiator::Login& login = path.login();
    Account& account = accounts_.try_emplace(login.nexus, Account{{login}}).first->second;
    // A target ends a LUN's commands when it takes the LUN away.
    std::erase_if(account.inherited, [&](const std::string& wwid) {
        return path.inventory().unread_luns.empty() &&
               std::ranges::none_of(path.luns(), [&](const scsi::LunInfo& lun) {
                   return wwid.starts_with(lun.wwid);
               });
    });
    add_expected(account, path);
    initiator::Login covered = account.stored.login;
    covered.can_be_fenced_by_relogin = login.can_be_fenced_by_relogin;
    if (covered.epoch <= login.epoch) {
        covered.epoch = srp::Epoch{to_underlying(login.epoch) + kEpochsReserved};
    }
    covered.connections = open_connections(account, login);
    return store(account, covered);
}

// Empty unless every login that may still have a write under way has named its connection.
std::vector<verbs::ConnectionName> LedgerKeeper::open_connections(
    const Account& account, const initiator::Login& latest) const {
    if (latest.connections.empty()) {
        return {};
    }
    Logins logins = in_doubt_();
    std::erase_if(logins, [&](const auto& login) { return login.nexus != latest.nexus; });
    logins.push_back(latest);
    if (!account.inherited.empty()) {
        logins.push_back(account.inherited_login);
    }
    std::set<verbs::ConnectionName> all;
    for (const initiator::Login& login : logins) {
        if (login.connections.empty()) {
            return {};
        }
        all.insert(login.connections.begin(), login.connections.end());
    }
    return {all.begin(), all.end()};
}

Result<void> LedgerKeeper::note_write(const initiator::Path& path, const std::string& wwid) {
    if (ledger_ == nullptr) {
        return {};
    }
    accounts_.at(path.login().nexus).written.insert(wwid);
    return note_scan(path);
}

void LedgerKeeper::add_expected(Account& account, const initiator::Path& path) const {
    for (const scsi::LunInfo& lun : path.luns()) {
        if (expected_.contains(lun.wwid)) {
            account.written.insert(lun.wwid);
        }
    }
}

void LedgerKeeper::enter_expected(const initiator::Path& path) {
    const auto found = accounts_.find(path.login().nexus);
    if (found == accounts_.end() || !found->second.is_claimed) {
        return;
    }
    Account& account = found->second;
    add_expected(account, path);
    if (OpenNexus entry = entry_of(account, account.stored.login); entry != account.stored) {
        ledger_->record_ahead(entry);
        account.stored = std::move(entry);
        account.is_durable = false;
    }
}

OpenNexus LedgerKeeper::entry_of(const Account& account, const initiator::Login& login) {
    OpenNexus entry{login, account.inherited};
    entry.wwids.insert(account.written.begin(), account.written.end());
    return entry;
}

Result<void> LedgerKeeper::store(Account& account, const initiator::Login& login) {
    OpenNexus entry = entry_of(account, login);
    if (entry != account.stored || !account.is_claimed || !account.is_durable) {
        TWINPATH_TRY(ledger_->record(entry));
        account.stored = std::move(entry);
        account.is_claimed = account.is_durable = true;
    }
    return {};
}

void LedgerKeeper::end_inheritance(const std::string& wwid) {
    for (auto& [nexus, account] : accounts_) {
        if (account.inherited.erase(wwid) == 0) {
            continue;
        }
        if (account.is_claimed) {
            // An entry that says too much costs only a needless fence.
            [[maybe_unused]] const Result<void> stored = store(account, account.stored.login);
        } else {
            ledger_->release(account.stored, account.inherited);
            account.stored.wwids = account.inherited;
        }
    }
}

void LedgerKeeper::close(
    const std::function<bool(const srp::Nexus&, const std::string&)>& is_settled) {
    for (auto& [nexus, account] : std::exchange(accounts_, {})) {
        std::erase_if(account.written, std::bind_front(is_settled, nexus));
        account.written.merge(account.inherited);
        ledger_->release(account.stored, account.written);
    }
}

}  // namespace twinpath::mpio
