// Uses each public header: outside STATE_DIRECTORY SPARE_ADDRESS PATH...
// $LINK names the link.
//
// It leaves 1 MiB of 'a' and 1 MiB of 'b' at the start of the disk, then 32 blocks of 'c'.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <twinpath/blocking_disk.hpp>
#include <twinpath/disk.hpp>
#include <twinpath/verbs.hpp>

namespace {

using namespace twinpath;

constexpr size_t kBlock = 4096;

void expect(bool holds, const char* what) {
    if (!holds) {
        std::fprintf(stderr, "not so: %s\n", what);
        std::exit(1);
    }
}

template <typename T>
T check(Result<T>&& result) {
    expect(static_cast<bool>(result), result ? "" : result.error().message.c_str());
    if constexpr (!std::is_void_v<T>) {
        return *std::move(result);
    }
}

template <typename T>
bool fails_with(const Result<T>& result, Errc code) {
    return !result && result.error().code == code;
}

void use_blocking_disk(const DiskOptions& options) {
    const auto disk = check(BlockingDisk::open(options));
    const auto fill = [&](uint64_t offset, char letter) {
        const std::vector written(kMiB, static_cast<std::byte>(letter));
        std::vector<std::byte> read(kMiB);
        check(disk->write(offset, written));
        check(disk->read(offset, read));
        expect(read == written, "a read gives what was written");
    };
    {
        const std::jthread first(fill, 0, 'a');
        const std::jthread second(fill, kMiB, 'b');
        expect(disk->status_json().find(disk->wwid()) != std::string::npos,
               "status names the disk");
    }

    std::vector block(kBlock, std::byte{1});
    check(disk->write(3 * kMiB, block));
    check(disk->write_zeroes(3 * kMiB, kBlock));
    check(disk->read(3 * kMiB, block));
    expect(block == std::vector<std::byte>(kBlock), "a zeroed block reads as zeroes");
    check(disk->trim(3 * kMiB, kBlock));
    check(disk->flush());

    expect(fails_with(disk->read(1, block), Errc::invalid_argument), "a misaligned read fails");
    expect(fails_with(disk->read(disk->geometry().size, block), Errc::invalid_argument),
           "a read past the end fails");
}

struct Awaited final : Request {
    void on_complete(IoStatus result) override { status = result; }

    std::optional<IoStatus> status;
};

void find_what_was_written(EventLoop& loop, Disk& disk) {
    std::array<Extent, 4> room;
    Awaited query;
    query.operation = Operation::block_status;
    query.offset = 2 * kMiB;
    query.length = kBlock;
    query.extents = room;
    disk.submit(query);
    loop.run_until([&] { return query.status.has_value(); });
    expect(query.status == IoStatus::ok && query.extents.size() == 1 &&
               query.extents.front() == Extent{kBlock, Allocation::data},
           "a written block is data");
}

void use_disk(EventLoop& loop, const DiskOptions& options) {
    std::vector block(kBlock, std::byte{'c'});
    std::vector<Awaited> writes(32);
    auto disk = check(Disk::open(loop, options));
    uint64_t offset = 2 * kMiB;
    for (Awaited& write : writes) {
        write.operation = Operation::write;
        write.offset = std::exchange(offset, offset + kBlock);
        write.length = kBlock;
        write.buffer = block.data();
        disk->submit(write);
    }
    for (const Awaited& write : writes) {
        loop.run_until([&] { return write.status.has_value(); });
        expect(write.status == IoStatus::ok, "a write succeeds");
    }
    find_what_was_written(loop, *disk);
    disk->submit(writes.front());
    disk.reset();
    expect(writes.front().status == IoStatus::shut_down, "closing ends what is in flight");
}

void use_verbs(EventLoop& loop, const char* address) {
    auto link = check(emu::open_roce_link(loop, {check(IpAddress::parse(address))}));
    const auto device = emu::create_hca(loop, std::move(link), {});
    const auto context = check(device->um_open_ca({}));
    const auto completions = check(context->create_completion_queue({.capacity = 1}));
    verbs::Completion completion;
    expect(completions->poll({&completion, 1}) == 0, "a new completion queue is empty");
}

}  // namespace

int main(int argc, char** argv) try {
    expect(argc > 3, "the arguments are STATE_DIRECTORY SPARE_ADDRESS PATH...");
    expect(fails_with(BlockingDisk::open({.paths = {"nonsense"}}), Errc::invalid_argument),
           "a bad path is refused");
    const char* link = std::getenv("LINK");
    const DiskOptions options{.paths = {argv + 3, argv + argc},
                              .state_directory = argv[1],
                              .more = {{"link", link != nullptr ? link : "roce"}}};
    use_blocking_disk(options);
    const auto loop = check(EventLoop::create());
    use_disk(*loop, options);
    use_verbs(*loop, argv[2]);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
