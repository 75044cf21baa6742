#include "tools/lab/recorder.hpp"

#include <algorithm>
#include <utility>

namespace twinpath::lab {
namespace {

// A fault is followed until all has been well for this long, as its effects may come late.
constexpr Duration kAftermath = 200ms;
// An idle path learns of a crash only from its next keep-alive.
constexpr Duration kAftermathOfUnseenCrash = 1500ms;

// On a busy machine paths are suspect for a moment all the time, which would hide the faults.
constexpr Duration kBriefSilence = 20ms;

// A path usually survives these.
bool is_mild_fault(std::string_view name) {
    constexpr auto kMild = std::to_array<std::string_view>(
        {"loss", "delay", "reorder", "duplicate", "corrupt", "bandwidth"});
    return std::ranges::find(kMild, name) != kMild.end();
}

void merge_into(Sample& sample, const Sample& later) {
    sample.requests.add(later.requests);
    sample.disk = std::max(sample.disk, later.disk);
    sample.paths.resize(later.paths.size());
    for (size_t index = 0; index < later.paths.size(); ++index) {
        Sample::Path& path = sample.paths[index];
        path.bytes += later.paths[index].bytes;
        path.condition = std::max(path.condition, later.paths[index].condition);
    }
}

}  // namespace

void RequestTotals::add(const RequestTotals& other) {
    count += other.count;
    errors += other.errors;
    total += other.total;
    longest = std::max(longest, other.longest);
}

// Until something else is observed, all stays as it was.
void Recorder::advance_to(Instant now) {
    std::vector<Sample>& samples = recording_.samples;
    recording_.length = std::max(recording_.length, now - start_);
    while (recording_.length >= recording_.interval * static_cast<int64_t>(samples.size())) {
        if (samples.size() == Recording::kMaxSamples) {
            halve_samples();
        }
        Sample& sample = samples.emplace_back(Sample{.disk = disk_});
        for (const PathTrack& track : tracks_) {
            sample.paths.push_back({.condition = track.condition});
        }
    }
}

void Recorder::halve_samples() {
    std::vector<Sample> halved;
    for (size_t index = 0; index < recording_.samples.size(); index += 2) {
        merge_into(halved.emplace_back(recording_.samples[index]), recording_.samples[index + 1]);
    }
    recording_.samples = std::move(halved);
    recording_.interval *= 2;
}

void Recorder::observe(const Observation& observation, Instant now) {
    advance_to(now);
    add_new_paths(observation);
    bool is_settled = true;
    for (size_t index = 0; index < tracks_.size(); ++index) {
        is_settled &= update_path(index, observation);
    }
    disk_ = is_settled ? observation.disk : disk_;
    recording_.samples.back().disk = std::max(recording_.samples.back().disk, disk_);
    for (auto open = open_.begin(); open != open_.end();) {
        open = follow(*open, observation.has_doubt) ? open + 1 : open_.erase(open);
    }
}

void Recorder::add_new_paths(const Observation& observation) {
    std::vector<PathRecord>& paths = recording_.paths;
    for (const Observation::Path& path : observation.paths) {
        if (paths.size() < Recording::kMaxPaths &&
            std::ranges::find(paths, path.id, &PathRecord::id) == paths.end()) {
            paths.push_back({std::string(path.id), std::string(path.hca)});
            tracks_.push_back({path.condition, path.bytes});
            recording_.samples.back().paths.push_back({.condition = path.condition});
        }
    }
}

bool Recorder::update_path(size_t index, const Observation& observation) {
    PathRecord& record = recording_.paths[index];
    PathTrack& track = tracks_[index];
    const auto seen = std::ranges::find(observation.paths, record.id, &Observation::Path::id);
    PathTrack now =
        seen == observation.paths.end() ? PathTrack{} : PathTrack{seen->condition, seen->bytes};
    if (now.condition == PathCondition::suspect) {
        now.suspect_since = track.suspect_since.value_or(recording_.length);
    }
    const bool is_brief =
        now.suspect_since && recording_.length - *now.suspect_since < kBriefSilence;
    now.condition = is_brief ? track.condition : now.condition;
    // A path that was removed and added again counts from zero.
    const uint64_t bytes = now.counter - (now.counter >= track.counter ? track.counter : 0);
    if (is_down(now.condition) && !is_down(track.condition)) {
        ++record.failures;
        note_failure(record, observation.has_doubt);
    }
    track = now;
    record.bytes += bytes;
    Sample::Path& sample = recording_.samples.back().paths[index];
    sample.bytes += bytes;
    sample.condition = std::max(sample.condition, now.condition);
    return !is_brief;
}

bool Recorder::strikes(const OpenFault& open, const PathRecord& path) const {
    const std::string& subject = recording_.faults[open.index].subject;
    return open.can_fail_paths && (subject == path.hca || !is_hca_name(subject));
}

// The latest fault that could have done it gets the blame, but a mild one only if there is no
// other.
void Recorder::note_failure(const PathRecord& path, bool has_doubt) {
    OpenFault* culprit = nullptr;
    for (OpenFault& open : open_) {
        if (strikes(open, path) && (culprit == nullptr || culprit->is_mild || !open.is_mild)) {
            culprit = &open;
        }
    }
    if (culprit == nullptr) {
        return;
    }
    FaultRecord& fault = recording_.faults[culprit->index];
    if (!fault.detect) {
        fault.detect = recording_.length - fault.start;
    }
    culprit->awaits_fence |= has_doubt && !fault.fence;
}

bool Recorder::follow(OpenFault& open, bool has_doubt) {
    FaultRecord& fault = recording_.faults[open.index];
    const Duration now = recording_.length;
    const bool was_fencing = open.awaits_fence;
    if (was_fencing && !has_doubt) {
        open.awaits_fence = false;
        fault.fence = now - fault.start - *fault.detect;
    }
    bool is_well = true;
    for (size_t index = 0; index < tracks_.size(); ++index) {
        is_well &= !strikes(open, recording_.paths[index]) || is_up(tracks_[index].condition);
    }
    const bool was_well = std::exchange(open.is_well, is_well);
    open.unwell_until = is_well && was_well && !was_fencing ? open.unwell_until : now;
    if (!is_well || !fault.end || now < *fault.end) {
        open.well_since.reset();
        return true;
    }
    open.well_since = open.well_since.value_or(now);
    if (!was_well && fault.detect && !fault.recover) {
        fault.recover = now - *fault.end;
    }
    const bool is_unseen_crash = open.name == "crash" && !fault.detect;
    return open.awaits_fence ||
           now - *open.well_since < (is_unseen_crash ? kAftermathOfUnseenCrash : kAftermath);
}

bool Recorder::is_calm() const {
    return std::ranges::none_of(open_, [this](const OpenFault& open) {
        return recording_.faults[open.index].end.has_value();
    });
}

void Recorder::note_request(Duration latency, bool is_write, bool has_failed, Instant now) {
    note_requests({1, has_failed ? 1U : 0U, latency, latency}, is_write ? 1 : 0, now);
}

void Recorder::note_requests(const RequestTotals& requests, uint64_t writes, Instant now) {
    advance_to(now);
    recording_.requests.add(requests);
    recording_.samples.back().requests.add(requests);
    recording_.workload_requests += is_workload_running_ ? requests.count : 0;
    recording_.workload_writes += is_workload_running_ ? writes : 0;
    const Duration latency = requests.longest;
    const Duration submitted = recording_.length - latency;
    for (const OpenFault& open : open_) {
        FaultRecord& fault = recording_.faults[open.index];
        // What strikes once takes no time, so its aftermath counts.
        const bool has_met = !fault.end || fault.end == fault.start ||
                             submitted <= std::max(*fault.end, open.unwell_until);
        if (has_met) {
            fault.longest_request = std::max(fault.longest_request, latency);
            fault.requests += is_workload_running_ ? requests.count : 0;
        }
    }
}

std::optional<size_t> Recorder::note_fault(const Fault& fault, Instant now) {
    advance_to(now);
    const bool only_ends_crash = end_faults_mended_by(fault) && fault.kind == Fault::Kind::restart;
    if (fault.mends() || only_ends_crash || ++recording_.faults_injected > Recording::kMaxFaults) {
        return std::nullopt;
    }
    FaultRecord record{fault.subject, fault.to_string(), recording_.length};
    record.line = fault.line;
    if (fault.writes_awaited > 0) {
        record.has_struck = false;
    }
    if (fault.duration) {
        record.end = record.start + *fault.duration;
    }
    open_.push_back({recording_.faults.size(), fault.name(), fault.can_fail_paths,
                     is_mild_fault(fault.name())});
    recording_.faults.push_back(std::move(record));
    return open_.back().index;
}

bool Recorder::end_faults_mended_by(const Fault& fault) {
    bool has_ended_crash = false;
    for (const OpenFault& open : open_) {
        FaultRecord& record = recording_.faults[open.index];
        const bool has_subject = record.subject == fault.subject ||
                                 (fault.subject == kAllHcas && record.subject != kTarget);
        const bool is_mended = fault.kind == Fault::Kind::clear ||
                               (fault.kind == Fault::Kind::release && open.name == "hold-write") ||
                               (fault.ends_target_process() && open.name != "crash") ||
                               (fault.kind == Fault::Kind::restart);
        if (has_subject && is_mended && (!record.end || *record.end > recording_.length)) {
            record.end = recording_.length;
            has_ended_crash |= open.name == "crash";
        }
    }
    return has_ended_crash;
}

}  // namespace twinpath::lab
