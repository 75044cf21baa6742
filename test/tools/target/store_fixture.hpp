#pragma once

#include "test/tools/common/workspace.hpp"
#include "test/tools/target/test_store.hpp"
#include "tools/target/file_store.hpp"
#include "transport/io/events.hpp"

namespace twinpath::test {

using target::BackingStore;
using target::StoreOperation;
using target::StoreResult;

struct EventLines final : events::Sink {
    void keep(const events::Kind& /*kind*/, const events::Subject& /*subject*/,
              const std::string& message) override {
        lines += message + "\n";
    }

    std::string lines;
};

class Store : public Workspace {
protected:
    using Pointer = std::shared_ptr<BackingStore>;

    Result<Pointer> open(const std::string& name, const target::FileStoreOptions& options = {}) {
        Result<target::BackingFile> file = target::BackingFile::open(path(name), options, events);
        TWINPATH_TRY(file);
        return target::make_file_store(*loop, events, *std::move(file));
    }
    Pointer create(const std::string& name, uint64_t size) {
        return must(open(name, {.create_size = size}));
    }

    StoreResult perform(BackingStore& store, TestRequest request) {
        store.submit(request);
        wait_until([&] { return request.result.has_value(); });
        return *request.result;
    }
    StoreResult write(BackingStore& store, uint64_t offset, Buffer data, bool durable = false) {
        TestRequest request(StoreOperation::write, offset, data.size(), data);
        request.durable = durable;
        return perform(store, request);
    }
    StoreResult flush(BackingStore& store) { return perform(store, {StoreOperation::flush, 0, 0}); }
    Buffer read(BackingStore& store, uint64_t offset, size_t length) {
        Buffer data(length, std::byte{0xee});
        EXPECT_EQ(perform(store, {StoreOperation::read, offset, length, data}), StoreResult::ok);
        return data;
    }

    StoreResult try_read(BackingStore& store, uint64_t offset, size_t length = 4 * kKiB) {
        Buffer data(length);
        return perform(store, {StoreOperation::read, offset, length, data});
    }

    // The messages of the events since the test began, a line for each.
    const std::string& events_so_far() const { return events.lines; }

    // Clears a range that starts and ends inside a page.
    void expect_clears_exactly(BackingStore& store, StoreOperation operation) {
        constexpr size_t kStart = 512;
        constexpr size_t kLength = kMiB + 8 * kKiB;
        Buffer expected = pattern(kLength + 8 * kKiB, 1);
        ASSERT_EQ(write(store, 0, expected), StoreResult::ok);
        ASSERT_EQ(perform(store, {operation, kStart, kLength}), StoreResult::ok);
        std::memset(expected.data() + kStart, 0, kLength);
        EXPECT_TRUE(same_bytes(read(store, 0, expected.size()), expected));
    }

    EventLines events;
};

}  // namespace twinpath::test
