#pragma once

#include <map>
#include <utility>
#include <vector>

#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "tools/target/backing_store.hpp"

namespace twinpath::test {

struct TestRequest final : target::StoreRequest {
    TestRequest(target::StoreOperation kind, uint64_t start, uint64_t size, Bytes bytes = {}) {
        operation = kind;
        offset = start;
        length = size;
        data = bytes;
    }
    void on_store_done(target::StoreResult outcome) override { result = outcome; }

    std::optional<target::StoreResult> result;
};

// A memory store that records its requests, and can keep them inside or fail them. With
// `has_volatile_cache` it can also lose what was not made durable.
class TestStore final : public target::BackingStore {
public:
    struct Seen {
        target::StoreOperation operation{};
        bool durable = false;

        bool operator==(const Seen&) const = default;
    };

    TestStore(uint64_t size, uint64_t seed) : memory(must(target::open_memory_store(size, seed))) {}

    std::string name() const override { return "test"; }
    target::Wwid wwid() const override { return memory->wwid(); }
    uint64_t size() const override { return memory->size(); }
    bool is_read_only() const override { return false; }
    target::Unmapping unmapping() const override { return discards; }
    void abandon_requests() override { held.clear(); }
    Result<void> grow(uint64_t size) override { return memory->grow(size); }

    void submit(target::StoreRequest& request) override {
        seen.push_back({request.operation, request.durable});
        if (holds) {
            held.push_back(&request);
        } else if (failure) {
            request.on_store_done(*failure);
        } else {
            apply(request);
        }
    }

    void release() {
        holds = false;
        for (target::StoreRequest* request : std::exchange(held, {})) {
            apply(*request);
        }
    }

    // Reverts whatever was neither flushed nor written durably.
    void lose_cache() {
        for (auto& [offset, bytes] : std::exchange(durable_sectors_, {})) {
            TestRequest request(target::StoreOperation::write, offset, bytes.size(), bytes);
            memory->submit(request);
        }
    }

    Buffer peek(uint64_t offset, size_t length) const {
        Buffer bytes(length);
        TestRequest request(target::StoreOperation::read, offset, length, bytes);
        memory->submit(request);
        return bytes;
    }

    std::shared_ptr<target::BackingStore> memory;
    target::Unmapping discards = target::Unmapping::leaves_zeros;  // only as it is reported
    bool holds = false;
    std::optional<target::StoreResult> failure;
    std::vector<Seen> seen;
    std::vector<target::StoreRequest*> held;
    bool has_volatile_cache = false;

private:
    void apply(target::StoreRequest& request) {
        constexpr size_t kSector = 512;
        if (request.operation == target::StoreOperation::flush) {
            durable_sectors_.clear();
        } else if (has_volatile_cache && request.operation != target::StoreOperation::read &&
                   request.operation != target::StoreOperation::map) {
            for (uint64_t at = request.offset; at < request.offset + request.length;
                 at += kSector) {
                if (request.durable) {
                    durable_sectors_.erase(at);
                } else {
                    durable_sectors_.try_emplace(at, peek(at, kSector));
                }
            }
        }
        memory->submit(request);
    }

    std::map<uint64_t, Buffer> durable_sectors_;  // what lies under the cache, by offset
};

}  // namespace twinpath::test
