#include "tools/lab/check/checker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "tools/lab/check/stamp.hpp"
#include "transport/io/text.hpp"

namespace twinpath::lab {
namespace {

constexpr uint64_t kSmallestExtent = 4 * kKiB;
constexpr uint64_t kLargestExtent = 2 * kMiB;
// A change that took this long may have been retried on another path.
constexpr Duration kSuspiciouslySlow = 10ms;
constexpr Duration kWaitSlice = 100ms;
// So that a disk which fails at once does not turn the run into a count of errors.
constexpr Duration kPauseAfterError = 1ms;

// Mostly what travels inside a command, and now and then what has to be split into several.
uint64_t pick_extent_limit(Random& random) {
    const uint64_t permille = random.below(1000);
    if (permille < 600) {
        return 8 * kKiB;
    }
    if (permille < 960) {
        return 64 * kKiB;
    }
    return permille < 996 ? 256 * kKiB : kLargestExtent;
}

std::string describe_transfer(const Transfer& transfer) {
    if (transfer.kind == Transfer::Kind::flush) {
        return "a flush";
    }
    constexpr std::array kNames{"read", "write", "trim"};
    return fmt::format("a {} of {} at offset {}", kNames.at(static_cast<size_t>(transfer.kind)),
                       format_size(transfer.data.size()), transfer.offset);
}

}  // namespace

uint64_t CheckResult::damaged_extents() const {
    return std::accumulate(damage_counts.begin(), damage_counts.end(), uint64_t{0});
}

bool CheckResult::passed(bool allow_errors) const {
    return damaged_extents() == 0 && !abort_reason && bytes_read_at_end == size && writes > 0 &&
           (allow_errors || io_errors == 0);
}

Result<std::unique_ptr<Checker>> Checker::create(std::unique_ptr<Medium> medium,
                                                 const CheckOptions& options) {
    std::unique_ptr<Checker> checker(new Checker(std::move(medium), options));
    TWINPATH_TRY(checker->lay_out_extents());
    for (Job& job : checker->jobs_) {
        TWINPATH_ASSIGN(job.buffer, PageBuffer::allocate(kLargestExtent));
    }
    return checker;
}

Checker::Checker(std::unique_ptr<Medium> medium, const CheckOptions& options)
    : options_(options),
      random_(options.seed),
      jobs_(options.queue_depth),
      medium_(std::move(medium)) {}

Result<void> Checker::lay_out_extents() {
    const Medium::Traits traits = medium_->traits();
    const uint64_t unit = std::max(traits.block_size, kSmallestExtent);
    result_.size = std::min(traits.size, options_.size) / unit * unit;
    if (result_.size == 0 || unit > std::min(traits.largest_transfer, kLargestExtent)) {
        return Error{Errc::unsupported,
                     fmt::format("the check needs a disk that holds and takes {} at once; give a "
                                 "larger one",
                                 format_size(unit))};
    }
    for (uint64_t offset = 0; offset < result_.size; offset += extents_.back().length()) {
        const uint64_t limit =
            std::min({pick_extent_limit(random_), traits.largest_transfer, result_.size - offset});
        const uint64_t units = 1 + random_.below(std::max<uint64_t>(limit / unit, 1));
        extents_.emplace_back(offset, static_cast<uint32_t>(units * unit));
    }
    is_claimed_.resize(extents_.size());
    return {};
}

void Checker::exercise(const std::function<bool()>& keep_going, const Progress& progress) {
    const auto plan_job = [&](Job& job) {
        if (keep_going()) {
            plan_random_job(job);
        }
    };
    run(plan_job, progress);
}

void Checker::read_everything(const Progress& progress) {
    is_final_pass_ = true;
    size_t next = 0;
    const auto plan_job = [&](Job& job) {
        if (next < extents_.size()) {
            claim_extent(job, next++);
        }
    };
    run(plan_job, progress);
}

void Checker::run(const std::function<void(Job&)>& plan_job, const Progress& progress) {
    while (!result_.abort_reason) {
        const Result<bool> is_busy = run_pass(plan_job);
        if (!is_busy) {
            result_.abort_reason = is_busy.error().message;
        } else if (!*is_busy) {
            return;
        }
        progress();
    }
}

// Returns whether there was anything to do.
Result<bool> Checker::run_pass(const std::function<void(Job&)>& plan_job) {
    for (Job& job : jobs_) {
        if (job.is_idle()) {
            plan_job(job);
            TWINPATH_TRY(submit(job));
        }
    }
    if (std::ranges::all_of(jobs_, &Job::is_idle)) {
        return false;
    }
    const auto has_completed = [](const Job& job) { return job.transfer.error.has_value(); };
    TWINPATH_TRY(medium_->wait(std::ranges::any_of(jobs_, has_completed) ? 0s : kWaitSlice));
    const Clock::time_point now = Clock::now();
    for (Job& job : jobs_) {
        if (has_completed(job)) {
            complete(job);
            TWINPATH_TRY(submit(job));
        } else if (!job.is_idle() && now - job.submitted_at > options_.io_timeout) {
            return Error{Errc::timed_out, fmt::format("{} has not completed in {} (--io-timeout)",
                                                      describe_transfer(job.transfer),
                                                      format_duration(options_.io_timeout))};
        }
    }
    return true;
}

void Checker::plan_random_job(Job& job) {
    const Medium::Traits traits = medium_->traits();
    const uint64_t permille = random_.below(1000);
    if (permille < 5 && traits.can_flush) {
        job.plan = {Transfer::Kind::flush};
        return;
    }
    const size_t first = random_.below(extents_.size());
    for (size_t tried = 0; tried < extents_.size() && job.is_idle(); ++tried) {
        if (const size_t index = (first + tried) % extents_.size(); !is_claimed_[index]) {
            claim_extent(job, index);
        }
    }
    if (!job.is_idle() && permille < 800) {
        const bool trims = permille < 45 && traits.can_trim;
        job.plan.push_back(trims ? Transfer::Kind::trim : Transfer::Kind::write);
    }
}

void Checker::claim_extent(Job& job, size_t index) {
    is_claimed_[index] = true;
    job.extent = index;
    job.plan = {Transfer::Kind::read};
}

// Starts the job's next request, or ends the job.
Result<void> Checker::submit(Job& job) {
    job.transfer = {};
    if (job.is_idle()) {
        if (const std::optional<size_t> index = std::exchange(job.extent, std::nullopt)) {
            is_claimed_[*index] = false;
        }
        job.superseded_latency.reset();
        return {};
    }
    job.transfer.kind = job.plan.front();
    if (job.extent) {
        Extent& extent = extents_[*job.extent];
        job.transfer.offset = extent.offset();
        job.transfer.data = job.buffer.bytes().first(extent.length());
        if (job.transfer.kind == Transfer::Kind::write) {
            stamp_sectors(job.transfer.data, {options_.run, extent.offset(), extent.begin_write()});
        } else if (job.transfer.kind == Transfer::Kind::trim) {
            extent.begin_trim();
        } else {
            // Or a read that delivers nothing would find what was last written from here.
            std::ranges::fill(job.transfer.data, std::byte{0xee});
        }
    }
    job.submitted_at = Clock::now();
    return medium_->submit(job.transfer);
}

void Checker::complete(Job& job) {
    using Kind = Transfer::Kind;
    const Transfer& transfer = job.transfer;
    const Duration latency = Clock::now() - job.submitted_at;
    result_.longest_request = std::max(result_.longest_request, latency);
    job.plan.pop_front();
    const bool has_failed = *transfer.error != 0;
    if (!has_failed) {
        note_success(job);
    } else {
        if (result_.io_errors++ == 0) {
            result_.first_io_error =
                system_error(*transfer.error, describe_transfer(transfer)).message;
        }
        job.plan.clear();
        std::this_thread::sleep_for(kPauseAfterError);
    }
    // A copy of it may still be on its way. That shows only if it lands on something newer.
    const bool is_change = transfer.kind == Kind::write || transfer.kind == Kind::trim;
    // To be superseded in its turn a write must be far slower still, or a slow disk gets no other.
    const bool is_suspicious = job.superseded_latency ? latency >= 2 * *job.superseded_latency
                                                      : has_failed || latency >= kSuspiciouslySlow;
    if (is_change && is_suspicious) {
        job.superseded_latency = std::max(latency, kSuspiciouslySlow);
        job.plan = {Kind::read, Kind::write, Kind::read};
    }
}

void Checker::note_success(Job& job) {
    const Bytes data = job.transfer.data;
    switch (job.transfer.kind) {
        case Transfer::Kind::flush:
            ++result_.flushes;
            return;
        case Transfer::Kind::trim:
            ++result_.trims;
            return;
        case Transfer::Kind::write:
            ++result_.writes;
            result_.bytes += data.size();
            extents_[*job.extent].acknowledge_write();
            return;
        case Transfer::Kind::read:
            break;
    }
    ++result_.reads;
    result_.bytes += data.size();
    result_.bytes_read_at_end += is_final_pass_ ? data.size() : 0;
    if (std::optional<Finding> finding = extents_[*job.extent].judge(data, options_.run)) {
        ++result_.damage_counts.at(static_cast<size_t>(finding->damage));
        if (result_.findings.size() < CheckResult::kMaxFindings) {
            result_.findings.push_back(*std::move(finding));
        }
    }
}

}  // namespace twinpath::lab
