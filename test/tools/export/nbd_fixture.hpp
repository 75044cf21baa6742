#pragma once

#include "test/tools/common/workspace.hpp"
#include "test/tools/export/fake_device.hpp"
#include "tools/export/nbd/server.hpp"

namespace twinpath::test {

// A server with a large default disk, "naa.1", and a small read-only one, "naa.2".
class NbdFixture : public Workspace {
protected:
    static constexpr uint64_t kDiskSize = 3072 * kGiB;

    NbdFixture() { restart({}); }

    void restart(const exports::NbdLimits& limits) {
        server.reset();
        server = must(exports::NbdServer::create(*loop, socket, limits));
        server->add_disk(disk, true);
        server->add_disk(read_only_disk, false);
    }

    const std::string socket = path("nbd");
    FakeDevice device{*loop, {.size = kDiskSize, .block_size = 4096, .can_trim = true}, "naa.1"};
    FakeDevice read_only_device{*loop, {.size = kMiB, .read_only = true}, "naa.2"};
    exports::ExportedDisk disk{*loop, device};
    exports::ExportedDisk read_only_disk{*loop, read_only_device};
    std::unique_ptr<exports::NbdServer> server;
};

}  // namespace twinpath::test
