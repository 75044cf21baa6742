#include "test/support/stack.hpp"

#include "transport/io/log.hpp"

namespace twinpath::test {
namespace {

constexpr uint8_t kPortsPerHost = 2;
constexpr uint8_t kFirstTargetAddress = 100;

}  // namespace

TestStore& SimTarget::add_lun(uint32_t number, uint64_t size,
                              const target::LunOptions& lun_options) {
    stores[number] = std::make_shared<TestStore>(size, ++next_wwid_seed);
    if (service) {
        must(service->add_lun(number, stores[number], lun_options));
    }
    return *stores[number];
}

void Io::on_complete(mpio::IoStatus outcome) {
    EXPECT_FALSE(status) << "a request completed twice";
    status = outcome;
}

Stack::Stack(uint64_t seed) : World(seed), target(make_target(0)) {
    const bool is_verbose = std::getenv("TWINPATH_TEST_LOG") != nullptr;
    log::configure("test", is_verbose ? log::Level::debug : log::Level::off);
}

void Stack::start() {
    if (target.stores.empty()) {
        target.add_lun(0, kDiskSize);
    }
    if (!target.service) {
        serve(target);
    }
    host = make_host(1);
    await_paths(kPortsPerHost);
}

SimTarget Stack::make_target(uint8_t number) {
    SimTarget made;
    made.options.guid = verbs::Guid{0x7000U + number};
    made.next_wwid_seed = uint64_t{number} << 32;
    made.ports = make_hcas(kPortsPerHost, kFirstTargetAddress + number);
    return made;
}

void Stack::serve(SimTarget& which) {
    which.start(scheduler, events);
    for (const auto& [number, backing] : which.stores) {
        must(which.service->add_lun(number, backing));
    }
}

std::unique_ptr<SimHost> Stack::make_host(uint8_t number) {
    auto made = World::make_host(make_hcas(kPortsPerHost, number), options,
                                 number == 1 ? &ledger : nullptr, number == 1 ? memories : nullptr);
    for (size_t hca = 0; hca < kPortsPerHost; ++hca) {
        plug_in(*made, hca);
    }
    return made;
}

void Stack::plug_in(SimHost& into, size_t hca) {
    into.plug_in(hca, {&target.ports.at(hca), 1});
}

void Stack::await(const std::function<bool()>& condition, Duration limit) {
    if (!scheduler.run_until(condition, limit)) {
        throw std::runtime_error("waited in vain");
    }
}

void Stack::await_paths(size_t count) {
    await([&] { return host->active_paths() == count; });
}

Duration Stack::time_until(const std::function<bool()>& condition, Duration limit) {
    const Instant began = scheduler.now();
    await(condition, limit);
    return scheduler.now() - began;
}

Io& Stack::submit(mpio::Operation operation, uint64_t offset, uint64_t length,
                  mpio::BlockDevice* to) {
    Io& io = ios.emplace_back();
    io.operation = operation;
    io.offset = offset;
    io.length = length;
    if (operation == mpio::Operation::read || operation == mpio::Operation::write) {
        io.data.resize(length);
        io.buffer = io.data.data();
    }
    (to != nullptr ? *to : disk()).submit(io);
    return io;
}

Io& Stack::submit_write(uint64_t offset, const Buffer& data, mpio::BlockDevice* to) {
    // Nothing is sent before the scheduler runs.
    Io& io = submit(mpio::Operation::write, offset, data.size(), to);
    copy_bytes(data, io.data);
    return io;
}

mpio::IoStatus Stack::finish(const Io& io, Duration limit) {
    await([&] { return io.status.has_value(); }, limit);
    return *io.status;
}

mpio::IoStatus Stack::write(uint64_t offset, const Buffer& data, mpio::BlockDevice* to) {
    return finish(submit_write(offset, data, to));
}

mpio::IoStatus Stack::flush() {
    return finish(submit(mpio::Operation::flush, 0, 0));
}

Buffer Stack::read(uint64_t offset, size_t length, mpio::BlockDevice* from) {
    Io& io = submit(mpio::Operation::read, offset, length, from);
    return finish(io) == mpio::IoStatus::ok ? std::move(io.data) : Buffer{};
}

}  // namespace twinpath::test
