#pragma once

#include <array>
#include <utility>

#include "tools/lab/fault.hpp"
#include "tools/lab/observation.hpp"

namespace twinpath::lab {

// Requests that completed in some span of time.
struct RequestTotals {
    void add(const RequestTotals& other);
    Duration mean() const { return count == 0 ? Duration{} : total / static_cast<int64_t>(count); }

    uint64_t count = 0;
    uint64_t errors = 0;
    Duration total{};
    Duration longest{};
};

// What happened in one interval. A condition is the worst that was seen in it.
struct Sample {
    struct Path {
        uint64_t bytes = 0;
        PathCondition condition = PathCondition::removed;
    };

    RequestTotals requests;
    DiskState disk = DiskState::healthy;
    std::vector<Path> paths;  // as in Recording::paths, but without those that came later
};

struct PathRecord {
    std::string id;
    std::string hca;
    uint64_t bytes = 0;
    uint64_t failures = 0;
};

struct FaultRecord {
    bool has_met_io() const { return has_struck.value_or(requests > 0); }

    std::string subject;
    std::string text;
    Duration start{};
    std::optional<Duration> end;
    // From its start until a path that it struck was declared failed.
    std::optional<Duration> detect;
    // From then until no write was in doubt any more, if one was.
    std::optional<Duration> fence;
    // From its end until those paths were all up again, if one was not.
    std::optional<Duration> recover;
    Duration longest_request{};
    uint64_t requests = 0;  // of the workload, in flight while the fault or its effects lasted
    std::optional<bool> has_struck;  // for one that waits for a write
    size_t line = 0;                 // in the scenario, or 0
};

// One run. Times count from its start, and its size is bounded however long it takes.
struct Recording {
    static constexpr size_t kMaxSamples = 500;
    static constexpr size_t kMaxFaults = 4000;
    static constexpr size_t kMaxPaths = 512;

    bool has_disk = true;
    Duration length{};
    Duration interval = 25ms;  // of each sample; it doubles when there are too many
    std::vector<Sample> samples;
    std::vector<PathRecord> paths;
    std::vector<FaultRecord> faults;  // the first ones
    uint64_t faults_injected = 0;
    RequestTotals requests;
    // Without what a file system does by itself once the workload has ended, or to unmount.
    uint64_t workload_requests = 0;
    uint64_t workload_writes = 0;
};

class Recorder {
public:
    explicit Recorder(Instant start) : start_(start) { recording_.samples.emplace_back(); }

    void observe(const Observation& observation, Instant now);
    void note_request(Duration latency, bool is_write, bool has_failed, Instant now);
    // Some that have all ended just now.
    void note_requests(const RequestTotals& requests, uint64_t writes, Instant now);
    // Its subject is not "any". Gives its place among the recording's faults, if it has one.
    std::optional<size_t> note_fault(const Fault& fault, Instant now);
    void note_strike(size_t fault) { recording_.faults.at(fault).has_struck = true; }
    // Returns what it was.
    bool set_workload_running(bool is_running) {
        return std::exchange(is_workload_running_, is_running);
    }

    const Recording& recording() const { return recording_; }
    // Whether every fault that ends by itself has ended, and its effects too.
    bool is_calm() const;

private:
    struct PathTrack {
        PathCondition condition = PathCondition::removed;
        uint64_t counter = 0;
        std::optional<Duration> suspect_since;
    };

    // A fault whose effects may not be over yet.
    struct OpenFault {
        size_t index = 0;
        std::string name;
        bool can_fail_paths = false;
        bool is_mild = false;
        bool awaits_fence = false;
        bool is_well = true;  // the paths that it strikes are up
        std::optional<Duration> well_since;
        Duration unwell_until{};
    };

    void advance_to(Instant now);
    void halve_samples();
    void add_new_paths(const Observation& observation);
    // Returns false if it overlooks a brief silence.
    bool update_path(size_t index, const Observation& observation);
    void note_failure(const PathRecord& path, bool has_doubt);
    // Returns whether a crash was among them.
    bool end_faults_mended_by(const Fault& fault);
    // Returns whether there is more to follow.
    bool follow(OpenFault& open, bool has_doubt);
    bool strikes(const OpenFault& open, const PathRecord& path) const;

    Instant start_;
    Recording recording_;
    bool is_workload_running_ = true;
    DiskState disk_ = DiskState::healthy;
    std::vector<PathTrack> tracks_;
    std::vector<OpenFault> open_;
};

}  // namespace twinpath::lab
