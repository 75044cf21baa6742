#include "mpio/fence/drain_checks.hpp"

namespace twinpath::mpio {
namespace {

// Each question about the connection goes with one that must be answered. Whatever the rate of
// loss, it gives this many answers to the one and none to the other less than once in 2^32 times.
constexpr unsigned kAnswersNeeded = 32;
constexpr unsigned kPairsInFlight = 8;

constexpr Duration kRepeatInterval = 50ms;
constexpr unsigned kMostRepeats = 20;
constexpr Duration kPauseAfterSilence = 5s;

}  // namespace

class DrainChecks::Check : Pinned {
public:
    using Question = verbs::ConnectionQuery::Question;

    Check(DrainChecks& owner, const Subject& subject, const initiator::Path& via)
        : owner_(owner),
          subject_(subject),
          via_(via),
          repeat_(owner.scheduler_, [this] { repeat(); }) {}

    Result<void> start() {
        TWINPATH_ASSIGN(query_, verbs::ConnectionQuery::open(
                                    *via_.hca().context, subject_.second, subject_.first,
                                    std::bind_front(&Check::on_answer, this)));
        for (unsigned pair = 0; pair < kPairsInFlight; ++pair) {
            ask();
        }
        return {};
    }

    bool goes_via(const initiator::Path& path) const { return &via_ == &path; }

private:
    void ask() {
        query_->ask(Question::is_it_forgotten);
        query_->ask(Question::is_anyone_there);
        repeat_.arm_after(kRepeatInterval);
    }

    void repeat() {
        if (++repeats_ > kMostRepeats) {
            return end({Finding::unknown, owner_.scheduler_.now() + kPauseAfterSilence});
        }
        ask();
    }

    void on_answer(Question answered) {
        repeats_ = 0;
        if (answered != Question::is_anyone_there) {
            end({Finding::unknown, Instant::max()});
        } else if (++answers_ == kAnswersNeeded) {
            end({Finding::known, Instant::max()});
        } else if (answers_ + kPairsInFlight <= kAnswersNeeded) {
            ask();
        }
    }

    // Destroys this, and so works on a copy.
    void end(const Record& record) { owner_.conclude(Subject(subject_), record); }

    DrainChecks& owner_;
    Subject subject_;
    const initiator::Path& via_;
    std::unique_ptr<verbs::ConnectionQuery> query_;
    Timer repeat_;
    unsigned answers_ = 0;
    unsigned repeats_ = 0;  // since the last answer
};

DrainChecks::DrainChecks(Scheduler& scheduler, std::function<void()> on_change)
    : scheduler_(scheduler),
      report_(scheduler, std::move(on_change)),
      report_expiry_(scheduler, [this] { report_.schedule(); }) {}

DrainChecks::~DrainChecks() = default;

DrainChecks::Finding DrainChecks::find(const verbs::ConnectionName& connection,
                                       const initiator::Path& via) {
    const Subject subject{connection, via.portal().address};
    Record& record = records_[subject];
    if (scheduler_.now() < record.valid_until) {
        if (record.valid_until != Instant::max()) {
            report_expiry_.arm_by(record.valid_until);
        }
    } else if (!running_.contains(subject.second)) {
        auto check = std::make_unique<Check>(*this, subject, via);
        if (check->start()) {
            running_.emplace(subject.second, std::move(check));
        } else {
            record = {Finding::unknown, Instant::max()};
        }
    }
    return record.finding;
}

void DrainChecks::conclude(const Subject& subject, const Record& record) {
    records_[subject] = record;
    running_.erase(subject.second);
    report_.schedule();
}

void DrainChecks::abandon_checks_via(const initiator::Path& via) {
    if (std::erase_if(running_, [&](const auto& entry) { return entry.second->goes_via(via); }) >
        0) {
        report_.schedule();
    }
}

void DrainChecks::forget_all_but(const std::set<verbs::ConnectionName>& connections) {
    std::erase_if(records_,
                  [&](const auto& entry) { return !connections.contains(entry.first.first); });
}

}  // namespace twinpath::mpio
