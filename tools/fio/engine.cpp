// What fio calls. Only this file sees fio's headers, whose macros clash with C++.

#include <cstdio>

#include "tools/fio/roster.hpp"
#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

// clang-format off
extern "C" {
#include <config-host.h>
#include <fio.h>
#include <optgroup.h>
}
// clang-format on

namespace twinpath::fio {
namespace {

// fio stores options at offsets into a block of ours, and takes offset 0 to mean none.
union OptionSlot {
    char* text;
    unsigned is_set;
};
constexpr size_t kFirstOptionSlot = 1;

// What thread_data::io_ops_data points to. Every forked job has a copy, at the same address.
struct JobState {
    JobPlan* plan = nullptr;
    std::unique_ptr<Job> job;
    Ios events;
};

struct Engine {
    Roster roster;
    std::deque<JobState> states;
    // fio would run the others, and report them as if they were all.
    bool has_refused_a_job = false;
};

// Never destroyed: fio may exit while a job's thread still runs.
Engine& engine() {
    static auto* const instance = new Engine;
    return *instance;
}

JobState& state_of(const thread_data* td) {
    return *static_cast<JobState*>(td->io_ops_data);
}

std::span<fio_file*> files_of(const thread_data* td) {
    return {td->files, td->files_index};
}

// Gives what fio expects of a hook: 0, or 1 with the job's error set.
int report(thread_data* td, const Result<void>& result) {
    if (result) {
        return 0;
    }
    const Error& error = result.error();
    std::fprintf(stderr, "twinpath: job %s: %s\n", printable(td->o.name).c_str(),
                 error.message.c_str());
    td->error = error.code == Errc::invalid_argument ? EINVAL : EIO;
    std::snprintf(td->verror, sizeof(td->verror), "the twinpath engine cannot run this job");
    return 1;
}

OptionValues option_values(const thread_data* td) {
    OptionValues values;
    const auto* slot = static_cast<const OptionSlot*>(td->eo) + kFirstOptionSlot;
    for (const auto& [option, name, help] : engine_options()) {
        if (option.is_flag()) {
            if (slot->is_set != 0) {
                values[option.name] = "";
            }
        } else if (slot->text != nullptr) {
            values[option.name] = slot->text;
        }
        ++slot;
    }
    return values;
}

bool pauses(const thread_options& options) {
    const auto is_limited = [](auto limit) { return limit != 0; };
    return options.thinktime != 0 || options.flow != 0 || options.read_iolog_file != nullptr ||
           std::ranges::any_of(options.rate, is_limited) ||
           std::ranges::any_of(options.rate_iops, is_limited);
}

Result<void> check_fit(const thread_data* td, const mpio::Geometry& disk) {
    if (disk.read_only && (td_write(td) || td_trim(td))) {
        return cli::wrong_usage("the disk is read-only; run a job that only reads");
    }
    if (td_trim(td) && !disk.can_trim) {
        return cli::wrong_usage("the disk cannot trim; choose another rw");
    }
    const std::array<bool, DDIR_RWDIR_CNT> is_used{td_read(td) != 0, td_write(td) != 0,
                                                   td_trim(td) != 0};
    for (size_t direction = 0; direction < is_used.size(); ++direction) {
        if (is_used[direction] && td->o.min_bs[direction] % disk.block_size != 0) {
            return cli::wrong_usage(fmt::format(
                "the disk has blocks of {} bytes; make bs a multiple of that", disk.block_size));
        }
    }
    return {};
}

Result<void> plan_job(thread_data* td) {
    if (td->o.io_submit_mode != IO_MODE_INLINE) {
        return cli::wrong_usage("the engine is asynchronous already; leave out io_submit_mode");
    }
    JobPlan plan{
        .depth = td->o.iodepth, .is_thread = td->o.use_thread != 0, .pauses = pauses(td->o)};
    TWINPATH_ASSIGN(plan.settings, Settings::of_job(option_values(td)));
    if (plan.settings.disk && td->o.replay_redirect != nullptr &&
        *plan.settings.disk != td->o.replay_redirect) {
        return cli::wrong_usage("disk and replay_redirect name different disks; give only one");
    }
    log::configure("twinpath", plan.settings.log_level);
    for (const fio_file* file : files_of(td)) {
        // Without a filename, fio makes one up.
        plan.disks.push_back(
            plan.settings.disk.value_or(td->o.filename != nullptr ? file->file_name : ""));
    }

    const auto disks = engine().roster.measure_disks(plan);
    TWINPATH_TRY(disks);
    for (fio_file* file : files_of(td)) {
        const mpio::Geometry& disk = disks->at(file->fileno);
        TWINPATH_TRY(check_fit(td, disk));
        file->real_file_size = disk.size;
        file->filetype = FIO_TYPE_BLOCK;
        fio_file_set_size_known(file);
    }
    JobState& state = engine().states.emplace_back();
    TWINPATH_ASSIGN(state.plan, engine().roster.add(std::move(plan)));
    td->io_ops_data = &state;
    return {};
}

// In fio's main thread, for each job in turn.
int set_up(thread_data* td) {
    if (td->o.stonewall != 0) {
        engine().roster.add_barrier();
    }
    const Result<void> planned = plan_job(td);
    engine().has_refused_a_job |= !planned;
    return report(td, planned);
}

// A replayed log brings in files of its own, at the start or as it is read.
Result<void> find_disks_of_new_files(const thread_data* td) {
    const JobState& state = state_of(td);
    for (const fio_file* file : files_of(td).subspan(state.job->disk_count())) {
        const std::string name = state.plan->settings.disk.value_or(file->file_name);
        if (const Result<void> added = state.job->add_disk(name); !added) {
            return cli::wrong_usage(
                fmt::format("cannot replay the log's file {}: {}. Name the disk with "
                            "replay_redirect=LUN or disk=LUN",
                            quoted_text(file->file_name), added.error().message));
        }
    }
    return {};
}

Result<void> start_job(const thread_data* td) {
    if (engine().has_refused_a_job) {
        return Error{Errc::rejected, "it is not run, since another job was refused"};
    }
    if (td->io_ops_data == nullptr) {
        return cli::wrong_usage("jobs must be set up in turn; leave create_serialize at 1");
    }
    TWINPATH_ASSIGN(state_of(td).job, Job::start(*state_of(td).plan));
    return find_disks_of_new_files(td);
}

// From here on in the job's own thread or process.
int start(thread_data* td) {
    return report(td, start_job(td));
}

int add_unit(thread_data* td, io_u* unit) {
    unit->engine_data = &state_of(td).job->make_io(unit);
    return 0;
}

// fio frees its buffers next, and after an error it may not have waited for them.
void remove_unit(thread_data* td, io_u* /*unit*/) {
    state_of(td).job->drain();
}

std::optional<mpio::Operation> operation_of(fio_ddir direction) {
    switch (direction) {
        case DDIR_READ:
            return mpio::Operation::read;
        case DDIR_WRITE:
            return mpio::Operation::write;
        case DDIR_TRIM:
            return mpio::Operation::trim;
        default:
            return ddir_sync(direction) ? std::optional(mpio::Operation::flush) : std::nullopt;
    }
}

fio_q_status queue(thread_data* td, io_u* unit) {
    const std::optional<mpio::Operation> operation = operation_of(unit->ddir);
    const JobState& state = state_of(td);
    const auto file_number = static_cast<size_t>(unit->file->fileno);
    if (!operation ||
        (file_number >= state.job->disk_count() && report(td, find_disks_of_new_files(td)) != 0)) {
        unit->error = EINVAL;
        return FIO_Q_COMPLETED;
    }
    const bool is_flush = operation == mpio::Operation::flush;
    const bool is_write = operation == mpio::Operation::write;
    const bool has_data = is_write || operation == mpio::Operation::read;
    Io& io = *static_cast<Io*>(unit->engine_data);
    io.disk = &state.job->disk(file_number);
    io.operation = *operation;
    io.offset = is_flush ? 0 : unit->offset;
    io.length = is_flush ? 0 : unit->xfer_buflen;
    io.buffer = has_data ? static_cast<std::byte*>(unit->xfer_buf) : nullptr;
    io.force_unit_access = is_write && td->o.sync_io != 0;
    state.job->queue(io);
    return FIO_Q_QUEUED;
}

int commit(thread_data* td) {
    io_u_mark_submit(td, td->io_u_queued);
    state_of(td).job->commit();
    return 0;
}

int get_events(thread_data* td, unsigned least, unsigned most, const timespec* timeout) {
    std::optional<Duration> limit;
    if (timeout != nullptr) {
        limit = std::chrono::seconds(timeout->tv_sec) + std::chrono::nanoseconds(timeout->tv_nsec);
    }
    JobState& state = state_of(td);
    const std::span<Io* const> events = state.job->collect(least, most, limit);
    state.events.assign(events.begin(), events.end());
    return static_cast<int>(events.size());
}

io_u* get_event(thread_data* td, int index) {
    const Io& io = *state_of(td).events[index];
    auto* unit = static_cast<io_u*>(io.unit);
    unit->error = mpio::to_errno(io.status);
    return unit;
}

// From a signal handler, in any of fio's processes.
void interrupt(thread_data* td) {
    if (const auto* state = static_cast<const JobState*>(td->io_ops_data)) {
        state->plan->is_interrupted->store(true);
    }
}

void clean_up(thread_data* td) {
    if (td->io_ops_data != nullptr) {
        state_of(td).job.reset();
    }
}

// A file's name is a disk's, so fio must not open, or remove, a real file of that name.
int leave_file_alone(thread_data* /*td*/, fio_file* /*file*/) {
    return 0;
}

// Ends with an empty one.
std::vector<fio_option> describe_options() {
    std::vector<fio_option> described;
    for (const auto& [option, name, help] : engine_options()) {
        const size_t slot = kFirstOptionSlot + described.size();
        fio_option& next = described.emplace_back();
        next.name = name.c_str();
        next.alias = option.name == name ? nullptr : option.name.c_str();
        next.lname = next.name;
        next.type = option.is_flag() ? FIO_OPT_STR_SET : FIO_OPT_STR_STORE;
        next.off1 = static_cast<unsigned>(slot * sizeof(OptionSlot));
        next.help = help.c_str();
        next.category = FIO_OPT_C_ENGINE;
        next.group = FIO_OPT_G_INVALID;
    }
    described.emplace_back();
    return described;
}

ioengine_ops describe_engine(std::vector<fio_option>& options) {
    ioengine_ops hooks{};
    hooks.name = "twinpath";
    hooks.version = FIO_IOOPS_VERSION;
    hooks.flags = FIO_DISKLESSIO | FIO_NOEXTEND | FIO_NODISKUTIL;
    hooks.setup = set_up;
    hooks.init = start;
    hooks.io_u_init = add_unit;
    hooks.io_u_free = remove_unit;
    hooks.queue = queue;
    hooks.commit = commit;
    hooks.getevents = get_events;
    hooks.event = get_event;
    hooks.terminate = interrupt;
    hooks.cleanup = clean_up;
    hooks.open_file = leave_file_alone;
    hooks.close_file = leave_file_alone;
    hooks.invalidate = leave_file_alone;
    hooks.unlink_file = leave_file_alone;
    hooks.options = options.data();
    hooks.option_struct_size =
        static_cast<int>((kFirstOptionSlot + options.size()) * sizeof(OptionSlot));
    return hooks;
}

}  // namespace
}  // namespace twinpath::fio

extern "C" [[gnu::visibility("default")]] void get_ioengine(ioengine_ops** hooks) {
    static std::vector<fio_option> options = twinpath::fio::describe_options();
    static ioengine_ops described = twinpath::fio::describe_engine(options);
    *hooks = &described;
}
