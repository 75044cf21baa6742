// without-io-uring COMMAND...: runs it under a seccomp filter that refuses io_uring's three system
// calls with EPERM, as Docker's default profile does.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>

namespace {

bool refuse_io_uring() {
    static_assert(SYS_io_uring_register == SYS_io_uring_setup + 2);
    std::array<sock_filter, 5> steps{{
        {.code = BPF_LD | BPF_W | BPF_ABS, .k = offsetof(seccomp_data, nr)},
        {.code = BPF_JMP | BPF_JGE, .jf = 2, .k = SYS_io_uring_setup},
        {.code = BPF_JMP | BPF_JGT, .jt = 1, .k = SYS_io_uring_register},
        {.code = BPF_RET, .k = SECCOMP_RET_ERRNO | EPERM},
        {.code = BPF_RET, .k = SECCOMP_RET_ALLOW},
    }};
    const sock_fprog program{.len = steps.size(), .filter = steps.data()};
    const auto install = [&] { return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0; };
    // Only root may keep set-user-ID programs, such as fusermount3, working under a filter.
    return install() || (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && install());
}

}  // namespace

int main(int argc, char** argv) {
    if (argc > 1 && refuse_io_uring()) {
        execvp(argv[1], &argv[1]);
    }
    std::perror("without-io-uring COMMAND...");
    return 127;
}
