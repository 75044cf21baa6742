#pragma once

#include <fmt/core.h>

#include <list>

#include "test/tools/target/test_store.hpp"
#include "tools/target/scsi/device_server.hpp"
#include "transport/io/sim_scheduler.hpp"
#include "transport/io/text.hpp"

namespace twinpath::test {

// A command that a test carries to the device server, in place of SRP.
struct DirectTask final : target::Task {
    ~DirectTask() override { end(); }

    void on_executed() override {
        is_done = true;
        mark_answered();
    }
    void on_aborted() override { on_executed(); }

    // "good", another status in hex, or the sense as "key/code/qualifier".
    std::string verdict() const {
        const unsigned code = to_underlying(outcome.sense.code);
        if (!is_done) {
            return "pending";
        }
        if (outcome.status == scsi::Status::check_condition) {
            return fmt::format("{:x}/{:02x}/{:02x}", to_underlying(outcome.sense.key), code >> 8,
                               code & 0xff);
        }
        return outcome.is_good() ? "good" : fmt::format("{:02x}", to_underlying(outcome.status));
    }

    Buffer data_in() const {
        EXPECT_EQ(verdict(), "good");
        return {storage.begin(), storage.begin() + (outcome.is_good() ? transfer_length() : 0)};
    }

    bool is_done = false;
    Buffer storage;
};

// A device server with two ports, and one initiator on each. LUN 0 has 2048 blocks of 512 bytes.
struct DiskRig {
    struct Sender {
        target::ItNexus* nexus = nullptr;
        uint32_t lun = 0;
    };

    // The ports are at 10.0.0.N, for each N in `addresses`.
    explicit DiskRig(std::shared_ptr<TestStore> medium = std::make_shared<TestStore>(kMiB, 1),
                     const target::Imitation& imitation = {},
                     const std::vector<uint32_t>& addresses = {1, 2})
        : store(std::move(medium)), options{.instance = 0x1234, .imitation = imitation} {
        for (const uint32_t address : addresses) {
            server.add_port({IpAddress::from_v4(0x0a000000 | address), srp::kDefaultServicePort});
        }
        must(server.add_unit(0, store, {}));
        first.nexus = &server.open_nexus({{1, verbs::Guid{0xa}}, 0}, false);
        second.nexus = &server.open_nexus({{2, verbs::Guid{0xb}}, 1}, false);
    }
    ~DiskRig() { server.abandon_store_requests(); }

    DirectTask& begin(const Sender& sender, std::string_view cdb, srp::DataDirection direction,
                      size_t buffer_length) {
        target::TaskRequest request{.nexus = sender.nexus,
                                    .visitor = &sender.nexus->visitor(),
                                    .channel = target::ChannelId{sender.nexus->id().port},
                                    .lun = srp::lun_from_number(sender.lun),
                                    .attribute = attribute,
                                    .direction = direction,
                                    .buffer_length = static_cast<uint32_t>(buffer_length),
                                    .max_transfer = 256 * kKiB};
        copy_bytes(from_hex(cdb), std::as_writable_bytes(std::span(request.cdb)));
        tasks.emplace_back().begin(request);
        return tasks.back();
    }

    DirectTask& run(DirectTask& task, Buffer data_out) {
        if (!server.admit(task)) {
            task.on_executed();
            return task;
        }
        task.storage = std::move(data_out);
        task.storage.resize(task.buffer_size());
        task.buffer = task.storage;
        server.execute(task);
        return task;
    }

    DirectTask& ask(const Sender& sender, std::string_view cdb, size_t length = 4 * kKiB) {
        return run(begin(sender, cdb, srp::DataDirection::from_target, length), {});
    }
    DirectTask& give(const Sender& sender, std::string_view cdb, const Buffer& data = {}) {
        const auto direction =
            data.empty() ? srp::DataDirection::none : srp::DataDirection::to_target;
        return run(begin(sender, cdb, direction, data.size()), data);
    }

    std::string test_ready(const Sender& sender) { return give(sender, "00").verdict(); }
    DirectTask& read_block(const Sender& sender) { return ask(sender, "28 00 00000000 00 0001"); }
    DirectTask& write_block(const Sender& sender, uint64_t seed = 1) {
        return give(sender, "2a 00 00000000 00 0001", pattern(512, seed));
    }

    DirectTask& reserve_out(const Sender& sender, int service, int type, uint64_t key,
                            uint64_t action_key = 0, int flags = 0) {
        return give(sender, fmt::format("5f {:02x} {:02x} 0000 00000018", service, type),
                    from_hex(fmt::format("{:016x} {:016x} 00000000 {:02x} 000000", key, action_key,
                                         flags)));
    }
    DirectTask& reserve_in(const Sender& sender, int service) {
        return ask(sender, fmt::format("5e {:02x} 0000000000 1000", service));
    }

    // Makes LUN 1, and returns a sender to it that has been told.
    Sender add_lun(std::shared_ptr<target::BackingStore> new_store,
                   const target::LunOptions& lun_options = {}) {
        must(server.add_unit(1, std::move(new_store), lun_options));
        EXPECT_EQ(test_ready(first), "6/3f/0e");
        return {first.nexus, 1};
    }

    SimScheduler scheduler;
    std::shared_ptr<TestStore> store;
    target::TargetOptions options;
    target::DeviceServer server{scheduler, options, [] {}};
    Sender first;
    Sender second;
    srp::TaskAttribute attribute = srp::TaskAttribute::simple;
    std::list<DirectTask> tasks;
};

}  // namespace twinpath::test
