#include "tools/target/host/admission.hpp"

#include "hca_emu/wire/ip_headers.hpp"
#include "test/support/results.hpp"

namespace twinpath::test {
namespace {

class Admitting : public testing::Test {
protected:
    Result<void> screen(std::string_view peer) const {
        target::TargetOptions options;
        admission.apply(hcas, options);
        return options.screen_peer ? options.screen_peer(must(IpAddress::parse(peer)))
                                   : Result<void>{};
    }

    static FileDescriptor roce_socket(const std::string& address) {
        const SocketAddress name =
            Endpoint{must(IpAddress::parse(address)), emu::kRoceUdpPort}.to_socket_address();
        FileDescriptor udp(socket(name.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        return bind(udp.get(), name.get(), name.length) == 0 ? std::move(udp) : FileDescriptor();
    }

    target::Admission admission;
    host::HcaSetOptions hcas;
    std::string local = "127.61." + std::to_string(host::fresh_seed() % 256) + ".9";
};

TEST_F(Admitting, AnotherHostNeedsToBeAllowed) {
    EXPECT_TRUE(fails_with(screen("192.0.2.7"), Errc::permission_denied, "--allow 192.0.2.7"));
    must(admission.allow_user("any"));
    EXPECT_FALSE(screen("192.0.2.7"));
    must(admission.allow("192.0.2.7"));
    EXPECT_TRUE(screen("192.0.2.7"));
}

TEST_F(Admitting, LocalPeerNeedsASocketWhateverIsListed) {
    must(admission.allow(local));
    EXPECT_TRUE(fails_with(screen(local), Errc::permission_denied, "--allow-user any"));
    const FileDescriptor own = roce_socket(local);
    EXPECT_TRUE(screen(local));
    hcas.provider = host::Provider::ibverbs;
    EXPECT_TRUE(fails_with(screen(local), Errc::permission_denied, "kernel device"));
    must(admission.allow_user("any"));
    EXPECT_TRUE(screen(local));
}

TEST_F(Admitting, FindsTheOwnerOfAnIpv6Socket) {
    const FileDescriptor own = roce_socket("::1");
    if (!own) {
        GTEST_SKIP() << "UDP port 4791 of ::1 is not to be had";
    }
    EXPECT_TRUE(screen("::1"));
}

TEST_F(Admitting, AnyAdmitsAllAndStandsAlone) {
    must(admission.allow("Any"));
    EXPECT_TRUE(screen("192.0.2.7"));
    EXPECT_TRUE(screen(local));
    EXPECT_TRUE(fails_with(admission.allow("192.0.2.7"), Errc::invalid_argument, "keep one"));
    EXPECT_TRUE(fails_with(admission.allow("0.0.0.0"), Errc::invalid_argument, "write any"));
    EXPECT_TRUE(fails_with(admission.allow_user("no such"), Errc::invalid_argument, "no user"));
}

}  // namespace
}  // namespace twinpath::test
