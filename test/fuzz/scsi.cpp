// SCSI commands into the target's device server, and its replies into the initiator's parsers.

#include <bit>

#include "initiator/scsi/commands.hpp"
#include "initiator/scsi/lun_info.hpp"
#include "test/fuzz/fuzzer.hpp"
#include "tools/lab/sim/world.hpp"
#include "tools/target/scsi/device_server.hpp"
#include "transport/io/text.hpp"
#include "transport/scsi/lba_status.hpp"
#include "transport/scsi/reservations.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::fuzz {
namespace {

using srp::DataDirection;

// An input is a row of these, each followed by the start of its data-out. The rest is zeros.
struct ScsiStep {
    enum class Kind : uint8_t { no_data, data_out, data_in, reset, abort_task_set, count };

    Kind kind = Kind::no_data;
    uint8_t nexus = 0;
    uint8_t lun = 0;
    srp::Cdb cdb{};
    Be16 buffer_length;
    uint8_t data_length = 0;
};

struct FuzzedTask final : target::Task {
    ~FuzzedTask() override { end(); }

    void on_executed() override {
        check(!std::exchange(is_done, true), "a task ends once");
        mark_answered();
    }
    void on_aborted() override { on_executed(); }

    bool is_done = false;
    Buffer storage;
};

// Two ports and three nexuses. LUN 1 is read-only, and LUN 2 is missing.
class FuzzedDisks {
public:
    FuzzedDisks() {
        server_.add_port({IpAddress::from_v4(1)});
        server_.add_port({IpAddress::from_v4(2)});
        sim::unwrap(server_.add_unit(0, sim::unwrap(target::open_memory_store(kSize, 1)), {}));
        sim::unwrap(server_.add_unit(1, protected_, {.block_size = 4096, .read_only = true}));
        protected_->contents().front() = kMark;
        for (uint32_t index = 0; index < nexuses_.size(); ++index) {
            nexuses_[index] = &server_.open_nexus({{index, verbs::Guid{1}}, index % 2}, index == 2);
        }
    }

    // Returns the data-in.
    Buffer run(const ScsiStep& step, ConstBytes data_out) {
        using Kind = ScsiStep::Kind;
        const auto kind = static_cast<Kind>(to_underlying(step.kind) % to_underlying(Kind::count));
        const bool has_data = kind == Kind::data_in || kind == Kind::data_out;
        const DataDirection direction =
            kind == Kind::data_in ? DataDirection::from_target : DataDirection::to_target;
        FuzzedTask task;
        task.begin({.nexus = nexuses_[step.nexus % nexuses_.size()],
                    .visitor = &nexuses_.front()->visitor(),
                    .lun = srp::lun_from_number(step.lun % 3),
                    .cdb = step.cdb,
                    .direction = has_data ? direction : DataDirection::none,
                    .buffer_length = has_data ? step.buffer_length.get() : 0U,
                    .max_transfer = kSize / 2});
        const bool has_started =
            kind < Kind::reset ? execute(task, data_out)
                               : server_.manage_task_set(
                                     task, kind == Kind::reset ? srp::TaskFunction::lun_reset
                                                               : srp::TaskFunction::abort_task_set);
        if (!has_started) {
            task.on_executed();
            return {};
        }
        check(scheduler_.run_until([&] { return task.is_done; }), "a task ends");
        check(protected_->contents().front() == kMark, "a read-only LUN stays as it is");
        if (kind != Kind::data_in || !task.outcome.is_good()) {
            return {};
        }
        check(task.transfer_length() <= task.storage.size(), "a reply fits its buffer");
        return join({ConstBytes(task.storage).first(task.transfer_length())});
    }

private:
    static constexpr uint32_t kSize = 32 * kKiB;
    static constexpr std::byte kMark{0xa5};

    bool execute(FuzzedTask& task, ConstBytes data_out) {
        if (!server_.admit(task)) {
            return false;
        }
        task.storage.resize(task.buffer_size());
        copy_bytes(data_out.first(std::min(data_out.size(), task.storage.size())), task.storage);
        task.buffer = task.storage;
        server_.execute(task);
        return true;
    }

    SimScheduler scheduler_;
    std::shared_ptr<target::BackingStore> protected_ =
        sim::unwrap(target::open_memory_store(kSize, 2));
    target::TargetOptions options_;
    target::DeviceServer server_{scheduler_, options_, [] {}};
    std::array<target::ItNexus*, 3> nexuses_{};
};

ScsiStep asking(const srp::Cdb& cdb) {
    return {.kind = ScsiStep::Kind::data_in, .cdb = cdb, .buffer_length = 1024};
}

Buffer giving(const srp::Cdb& cdb, ConstBytes data, uint8_t nexus = 0) {
    const ScsiStep step{
        .kind = data.empty() ? ScsiStep::Kind::no_data : ScsiStep::Kind::data_out,
        .nexus = nexus,
        .cdb = cdb,
        .buffer_length = static_cast<uint16_t>(data.size() < 32 ? data.size() : 512),
        .data_length = static_cast<uint8_t>(data.size())};
    return join({bytes_of(step), data});
}

std::vector<srp::Cdb> questions() {
    return {scsi::inquiry(1024),
            scsi::inquiry(scsi::VpdPage::device_identification, 1024),
            scsi::inquiry(scsi::VpdPage::block_limits, 1024),
            scsi::inquiry(scsi::VpdPage::twinpath_node, 1024),
            scsi::report_luns(1024),
            scsi::read_capacity(32),
            scsi::get_lba_status(1, 1024),
            scsi::mode_sense_caching(192),
            scsi::report_port_groups(1024),
            scsi::reserve_in(scsi::ReserveInAction::read_keys, 1024),
            scsi::reserve_in(scsi::ReserveInAction::read_reservation, 1024)};
}

// Two nexuses register, and the first reserves.
Buffer reserving() {
    const srp::Cdb enrol = scsi::reserve_out(scsi::ReserveOutAction::register_key, std::nullopt);
    const srp::Cdb reserve =
        scsi::reserve_out(scsi::ReserveOutAction::reserve, scsi::ReservationType::write_exclusive);
    return join({giving(enrol, bytes_of(scsi::ReserveOutParameters{.action_key = 1})),
                 giving(enrol, bytes_of(scsi::ReserveOutParameters{.action_key = 2}), 1),
                 giving(reserve, bytes_of(scsi::ReserveOutParameters{.key = 1}))});
}

void run_steps(FuzzedDisks& disks, ConstBytes input) {
    Reader reader(input);
    while (const std::optional<ScsiStep> step = reader.take<ScsiStep>()) {
        disks.run(*step, reader.take_bytes(step->data_length));
    }
}

void run_scsi_target(ConstBytes input) {
    FuzzedDisks disks;
    run_steps(disks, input);
}

Seeds scsi_target_seeds() {
    const Reserved<32> block{1, 2, 3};
    const srp::Cdb preempt =
        scsi::reserve_out(scsi::ReserveOutAction::preempt, scsi::ReservationType::write_exclusive);
    Seeds seeds{
        join({giving(scsi::write({0, 1}, false), bytes_of(block)),
              bytes_of(asking(scsi::read({0, 2})))}),
        giving(scsi::write_same({0, 4}, true), bytes_of(block)),
        giving(scsi::unmap(), bytes_of(scsi::UnmapParameters{.blocks = 8})),
        giving(scsi::set_port_groups(), bytes_of(scsi::SetPortGroupParameters{.group = 1})),
        giving(scsi::synchronize_cache(), {}),
        join({reserving(), giving(preempt, bytes_of(scsi::ReserveOutParameters{2, 1}), 1)})};
    for (const srp::Cdb& cdb : questions()) {
        seeds.push_back(join({reserving(), bytes_of(asking(cdb))}));
    }
    return seeds;
}

void run_scsi_initiator(ConstBytes input) {
    scsi::LunInfo info{.port = {.group = 1}};
    for (const auto parse :
         {scsi::parse_inquiry, scsi::parse_identification, scsi::parse_capacity,
          scsi::parse_block_limits, scsi::parse_caching_mode, scsi::parse_port_groups}) {
        parse(input, info);
    }
    const std::string text =
        info.vendor + info.product + info.wwid + std::string(describe(info.access));
    check(printable(text) == text, "a target's text is safe to print");
    check(info.blocks == 0 ||
              (std::has_single_bit(info.block_size) && info.blocks <= INT64_MAX / info.block_size),
          "a disk's size can be counted in bytes");
    check(scsi::parse_lun_count(input) >= scsi::parse_lun_list(input).size(),
          "every listed LUN is counted");
    for (const srp::Lun lun : scsi::parse_lun_list(input)) {
        const std::optional<uint32_t> number = srp::number_of(lun);
        check(!number || srp::number_of(srp::lun_from_number(*number)) == number,
              "a LUN keeps its number");
    }
    check(info.all_ports.size() * sizeof(Be32) <= input.size(), "no port is made up");
    const std::optional<scsi::NodeInfo> node = scsi::parse_node(input);
    check(!node || node->portals.size() * sizeof(IpAddress) <= input.size(),
          "no portal is made up");
    constexpr uint64_t kBlocksAskedFor = 1000;
    uint64_t blocks_told = 0;
    const std::vector<scsi::BlockRun> runs = scsi::parse_lba_status(input, 1, kBlocksAskedFor);
    for (const scsi::BlockRun& run : runs) {
        check(run.blocks > 0 && fits_within(blocks_told, run.blocks, kBlocksAskedFor),
              "runs stay within what was asked for");
        blocks_told += run.blocks;
    }
    check(runs.empty() || scsi::lba_status_size(runs.size()) <= input.size(), "no run is made up");
    scsi::ReservationStatus status;
    scsi::parse_keys(input, status);
    scsi::parse_reservation(input, status);
    check(status.keys.size() * sizeof(Be64) <= input.size(), "no key is made up");
    if (const std::optional<scsi::Sense> sense = scsi::parse_sense(input)) {
        const std::optional<scsi::Sense> again = scsi::parse_sense(bytes_of(scsi::encode(*sense)));
        check(again && describe(*again) == describe(*sense), "sense survives encoding");
    }
}

Seeds scsi_initiator_seeds() {
    FuzzedDisks disks;
    run_steps(disks, reserving());
    Seeds seeds{
        join({bytes_of(scsi::encode({scsi::SenseKey::not_ready, scsi::SenseCode::port_standby}))})};
    for (const srp::Cdb& cdb : questions()) {
        seeds.push_back(disks.run(asking(cdb), {}));
        check(!seeds.back().empty(), "the target answers");
    }
    return seeds;
}

}  // namespace

std::vector<Fuzzer> scsi_fuzzers() {
    return {{"scsi-target", run_scsi_target, scsi_target_seeds},
            {"scsi-initiator", run_scsi_initiator, scsi_initiator_seeds}};
}

}  // namespace twinpath::fuzz
