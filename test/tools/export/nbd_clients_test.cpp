#include <libnbd.h>

#include <atomic>
#include <thread>

#include "test/tools/export/nbd_fixture.hpp"

namespace twinpath::test {
namespace {

using mpio::Operation;

class NbdClients : public NbdFixture {
protected:
    // libnbd blocks, so it gets a thread while this one serves it.
    void with_libnbd(const std::function<void(nbd_handle*)>& client) {
        std::atomic<bool> done = false;
        const std::jthread thread([&] {
            nbd_handle* nbd = nbd_create();
            nbd_set_strict_mode(nbd, 0);
            client(nbd);
            nbd_close(nbd);
            done = true;
        });
        wait_until([&] { return done.load(); });
    }

    void with_export(const char* name, const std::function<void(nbd_handle*)>& client) {
        with_libnbd([&](nbd_handle* nbd) {
            nbd_set_export_name(nbd, name);
            ASSERT_EQ(nbd_connect_unix(nbd, socket.c_str()), 0) << nbd_get_error();
            client(nbd);
            EXPECT_EQ(nbd_shutdown(nbd, 0), 0) << nbd_get_error();
        });
    }

    void with_map(const std::function<void(nbd_handle*)>& client) {
        with_libnbd([&](nbd_handle* nbd) {
            nbd_add_meta_context(nbd, LIBNBD_CONTEXT_BASE_ALLOCATION);
            ASSERT_EQ(nbd_connect_unix(nbd, socket.c_str()), 0) << nbd_get_error();
            client(nbd);
        });
    }

    // Lengths and states in turn, or just the error.
    using Map = std::vector<uint32_t>;
    static Map map_of(nbd_handle* nbd, uint64_t offset, uint64_t length, uint32_t flags = 0) {
        Map map;
        const auto collect = [](void* into, const char*, uint64_t, uint32_t* entries, size_t count,
                                int*) {
            static_cast<Map*>(into)->assign(entries, entries + count);
            return 0;
        };
        const int error = error_of(
            nbd_block_status(nbd, length, offset, {.callback = collect, .user_data = &map}, flags));
        return error == 0 ? map : Map{static_cast<uint32_t>(error)};
    }

    static int error_of(int result) { return result < 0 ? nbd_get_errno() : 0; }

    const std::string uri = "'nbd+unix:///?socket=" + socket + "'";
};

TEST_F(NbdClients, DefaultExportAdvertisesAllThatItCanDo) {
    with_export("", [](nbd_handle* nbd) {
        EXPECT_EQ(nbd_get_size(nbd), kDiskSize);
        EXPECT_EQ(nbd_is_read_only(nbd), 0);
        for (const auto can :
             {nbd_can_flush, nbd_can_fua, nbd_can_trim, nbd_can_zero, nbd_can_multi_conn}) {
            EXPECT_EQ(can(nbd), 1);
        }
        EXPECT_EQ(nbd_get_block_size(nbd, LIBNBD_SIZE_MINIMUM), 1);
        EXPECT_EQ(nbd_get_block_size(nbd, LIBNBD_SIZE_PREFERRED), 4096);
        EXPECT_EQ(nbd_get_block_size(nbd, LIBNBD_SIZE_MAXIMUM), 32 * kMiB);
    });
}

TEST_F(NbdClients, ListInfoAndAbortWork) {
    with_libnbd([&](nbd_handle* nbd) {
        nbd_set_opt_mode(nbd, true);
        nbd_set_full_info(nbd, true);
        ASSERT_EQ(nbd_connect_unix(nbd, socket.c_str()), 0);
        std::string names;
        const auto collect = [](void* text, const char* name, const char*) {
            static_cast<std::string*>(text)->append(name).append(" ");
            return 0;
        };
        EXPECT_EQ(nbd_opt_list(nbd, {.callback = collect, .user_data = &names}), 2);
        EXPECT_EQ(names, "naa.1 naa.2 ");

        ASSERT_EQ(nbd_opt_info(nbd), 0);
        char* name = nbd_get_canonical_export_name(nbd);
        EXPECT_STREQ(name, "naa.1");
        free(name);

        nbd_set_export_name(nbd, "naa.3");
        EXPECT_EQ(error_of(nbd_opt_go(nbd)), ENOENT);
        EXPECT_EQ(nbd_opt_abort(nbd), 0);
    });
}

TEST_F(NbdClients, OldClientsChooseByExportName) {
    for (const uint32_t flags : {0U, uint32_t{LIBNBD_HANDSHAKE_FLAG_NO_ZEROES}}) {
        with_libnbd([&](nbd_handle* nbd) {
            nbd_set_handshake_flags(nbd, flags);
            nbd_set_export_name(nbd, "naa.2");
            ASSERT_EQ(nbd_connect_unix(nbd, socket.c_str()), 0) << nbd_get_error();
            EXPECT_EQ(nbd_get_size(nbd), kMiB);
            EXPECT_EQ(nbd_flush(nbd, 0), 0);
        });
    }
}

TEST_F(NbdClients, UnalignedDataOfEverySizeRoundTripsBeyondTwoTebibytes) {
    const uint64_t offset = 2500 * kGiB + 17;
    for (const size_t size : {size_t{1}, size_t{4096}, 300 * kKiB + 1, 32 * kMiB}) {
        const Buffer data = pattern(size, size);
        Buffer read_back(size);
        with_export("naa.1", [&](nbd_handle* nbd) {
            EXPECT_EQ(nbd_pwrite(nbd, data.data(), size, offset, 0), 0);
            EXPECT_EQ(nbd_pread(nbd, read_back.data(), size, offset, 0), 0);
        });
        EXPECT_TRUE(same_bytes(read_back, data)) << size;
        EXPECT_TRUE(same_bytes(device.contents(offset, size), data)) << size;
    }
}

TEST_F(NbdClients, LargeRequestsWorkWithoutThePool) {
    restart({.pool_size = 4096});
    for (const bool is_structured : {false, true}) {
        const Buffer data = pattern(2 * kMiB + 5, is_structured ? 1 : 2);
        Buffer read_back(data.size());
        with_libnbd([&](nbd_handle* nbd) {
            nbd_set_request_structured_replies(nbd, is_structured);
            ASSERT_EQ(nbd_connect_unix(nbd, socket.c_str()), 0);
            EXPECT_EQ(nbd_pwrite(nbd, data.data(), data.size(), 7, 0), 0);
            EXPECT_EQ(error_of(nbd_pread(nbd, read_back.data(), data.size(), kDiskSize - kMiB, 0)),
                      EINVAL);
            const int64_t read = nbd_aio_pread(nbd, read_back.data(), data.size(), 7, {}, 0);
            // Other replies must not come between its pieces.
            while (nbd_aio_in_flight(nbd) > 0 && nbd_flush(nbd, 0) == 0) {
            }
            EXPECT_EQ(nbd_aio_command_completed(nbd, read), 1) << nbd_get_error();
        });
        EXPECT_TRUE(same_bytes(read_back, data));
    }
}

TEST_F(NbdClients, ReadFailsIfALaterPieceDoes) {
    restart({.pool_size = 4096});
    Buffer data(2 * kMiB);
    device.stall_at([&](const mpio::Request& request) {
        device.fail_with(request.offset == 0 ? mpio::IoStatus::ok : mpio::IoStatus::device_error);
        return false;
    });
    for (const bool is_structured : {false, true}) {
        with_libnbd([&](nbd_handle* nbd) {
            nbd_set_request_structured_replies(nbd, is_structured);
            ASSERT_EQ(nbd_connect_unix(nbd, socket.c_str()), 0);
            EXPECT_EQ(nbd_pread(nbd, data.data(), data.size(), 0, 0), -1);
            EXPECT_EQ(nbd_aio_is_ready(nbd) == 1, is_structured);
        });
    }
}

TEST_F(NbdClients, CommandsAndTheirFlagsReachTheDevice) {
    with_export("", [](nbd_handle* nbd) {
        nbd_pwrite(nbd, pattern(4096, 1).data(), 4096, 0, LIBNBD_CMD_FLAG_FUA);
        nbd_zero(nbd, 3 * kGiB, 0, 0);
        nbd_zero(nbd, 4096, 0, LIBNBD_CMD_FLAG_NO_HOLE);
        nbd_trim(nbd, 8192, 1, 0);
        nbd_flush(nbd, 0);
    });
    using testing::FieldsAre;
    EXPECT_THAT(
        device.completed,
        testing::ElementsAre(FieldsAre(Operation::write, 0, 4096, true, false, false),
                             FieldsAre(Operation::write_zeroes, 0, 3 * kGiB, false, true, false),
                             FieldsAre(Operation::write_zeroes, 0, 4096, false, false, false),
                             FieldsAre(Operation::trim, 4096, 4096, false, false, false),
                             FieldsAre(Operation::flush, 0, 0, false, false, false)));
}

TEST_F(NbdClients, EachFailureHasItsErrorAndTheConnectionLives) {
    Buffer data(512);
    with_export("naa.2", [&](nbd_handle* nbd) {
        EXPECT_EQ(nbd_is_read_only(nbd), 1);
        EXPECT_EQ(error_of(nbd_pwrite(nbd, data.data(), data.size(), 0, 0)), EPERM);
    });
    device.fail_with(mpio::IoStatus::no_path);
    with_export("", [&](nbd_handle* nbd) {
        EXPECT_EQ(error_of(nbd_pread(nbd, data.data(), data.size(), kDiskSize - 1, 0)), EINVAL);
        EXPECT_EQ(error_of(nbd_pwrite(nbd, data.data(), data.size(), kDiskSize - 1, 0)), ENOSPC);
        EXPECT_EQ(error_of(nbd_pread(nbd, data.data(), data.size(), 0, 0)), EIO);
        EXPECT_EQ(error_of(nbd_flush(nbd, 0)), EIO);
    });
}

TEST_F(NbdClients, BlockStatusCoversExactlyTheBytesAskedFor) {
    with_map([](nbd_handle* nbd) {
        nbd_pwrite(nbd, "x", 1, 9000, 0);
        EXPECT_EQ(map_of(nbd, 100, 20000), (Map{8092, 3, 4096, 0, 7812, 3}));
        EXPECT_EQ(map_of(nbd, 100, 20000, LIBNBD_CMD_FLAG_REQ_ONE), (Map{8092, 3}));
        EXPECT_EQ(map_of(nbd, 9000, 1), (Map{1, 0}));
        EXPECT_EQ(map_of(nbd, kDiskSize - 1, 1), (Map{1, 3}));
        EXPECT_EQ(map_of(nbd, kDiskSize - 1, 2), Map{EINVAL});
        EXPECT_EQ(map_of(nbd, 0, 0), Map{EINVAL});
    });
    device.holes = mpio::Allocation::hole;
    with_map([](nbd_handle* nbd) { EXPECT_EQ(map_of(nbd, 0, 512), (Map{512, 1})); });
    device.fail_with(mpio::IoStatus::no_path);
    with_map([](nbd_handle* nbd) { EXPECT_EQ(map_of(nbd, 0, 512), Map{EIO}); });
}

TEST_F(NbdClients, QemuReadsWritesAndConverts) {
    if (!installed("qemu-io")) {
        GTEST_SKIP() << "qemu-utils is not installed";
    }
    EXPECT_TRUE(
        succeeds("qemu-io -f raw -c 'write -P 7 100 70000' -c 'write -z 200 5000' "
                 "-c flush -c 'read -P 0 200 5000' -c 'read -P 7 5200 64900' " +
                 uri));
    EXPECT_TRUE(
        succeeds("head -c 3M /dev/urandom > image; qemu-img convert -n -f raw -O raw image " + uri +
                 "; cmp -n 3M image " + device.image_path()));
}

TEST_F(NbdClients, FioVerifiesMixedSizesOnTwoConnections) {
    if (!installed("fio")) {
        GTEST_SKIP() << "fio is not installed";
    }
    EXPECT_TRUE(
        succeeds("fio --name=v --ioengine=nbd --rw=randwrite --bsrange=512-256k --size=16M "
                 "--iodepth=32 --numjobs=2 --offset_increment=16M --verify=crc32c --uri=" +
                 uri));
    EXPECT_GT(device.count(Operation::read), 0U);
}

}  // namespace
}  // namespace twinpath::test
