#include "tools/preload/verbs/memory.hpp"

#include <sys/mman.h>

#include "tools/preload/verbs/queue_pair.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace twinpath::preload {
namespace {

using verbs::Access;

constexpr unsigned kRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                             IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
constexpr unsigned kHints = unsigned{IBV_ACCESS_HUGETLB} | IBV_ACCESS_OPTIONAL_RANGE;

struct Registration {
    Bytes memory;
    uint64_t address = 0;  // of its first byte, in work requests
    unsigned access = 0;
};

// Faults the pages in, as pinning them would. So bad memory fails here, and not in the HCA.
Result<void> check_memory(const Registration& wanted) {
    if ((wanted.access & IBV_ACCESS_ON_DEMAND) != 0) {
        return not_supported("on-demand paging");
    }
    if ((wanted.access & ~(kRights | kHints | IBV_ACCESS_ZERO_BASED)) != 0) {
        return invalid("an access flag is not known");
    }
    const Bytes memory = wanted.memory;
    const auto start = reinterpret_cast<uintptr_t>(memory.data());
    if (memory.empty() || !fits_within(start, memory.size(), UINT64_MAX)) {
        return invalid("the range is empty, or runs past the end of the address space");
    }
    const size_t lead = start % getpagesize();
    const bool writes = (wanted.access & IBV_ACCESS_LOCAL_WRITE) != 0;
    const Bytes pages(memory.data() - lead, lead + memory.size());
    // Before Linux 5.14 it can only be told whether the pages are mapped.
    static const bool can_populate = madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
    const int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if ((can_populate ? madvise(pages.data(), pages.size(), advice)
                      : msync(pages.data(), pages.size(), MS_ASYNC)) != 0) {
        return bad_memory(fmt::format("not all of the range is memory that can be {}",
                                      writes ? "written" : "read"));
    }
    return {};
}

class MemoryRegion final : public ibv_mr, public Object {
public:
    static MemoryRegion& of(ibv_mr* mr) { return static_cast<MemoryRegion&>(*mr); }

    static Result<ibv_mr*> create(ProtectionDomain& domain, const Registration& wanted) {
        TWINPATH_TRY(check_memory(wanted));
        return domain.process().call([&]() -> Result<ibv_mr*> {
            std::unique_ptr<MemoryRegion> region(new MemoryRegion(domain.owner()));
            TWINPATH_TRY(region->register_in(domain, wanted));
            return region.release();
        });
    }

    // One that fails leaves the region as it was.
    Result<void> change(int flags, ibv_pd* new_domain, Bytes memory, unsigned access) {
        Registration wanted = registration_;
        if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
            wanted.memory = memory;
            wanted.address = reinterpret_cast<uintptr_t>(memory.data());
        }
        wanted.access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? access : wanted.access;
        ibv_pd* domain = (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? new_domain : pd;
        if (flags == 0 || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || domain == nullptr) {
            return invalid("the flags are not known, or the domain is missing");
        }
        TWINPATH_TRY(owner().check_owns(domain->context, "protection domain"));
        TWINPATH_TRY(check_memory(wanted));
        return process().call([&] { return register_in(ProtectionDomain::of(domain), wanted); });
    }

private:
    explicit MemoryRegion(Context& owner) : ibv_mr{.context = &owner.context}, Object(owner) {}

    bool is_in_use() const override { return engine_.has_windows(); }

    Result<void> register_in(ProtectionDomain& domain, const Registration& wanted) {
        const uint64_t address = (wanted.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : wanted.address;
        const Flags<Access> rights = rights_of(wanted.access);
        if (engine_) {
            TWINPATH_TRY(domain.engine().register_again(engine_, wanted.memory, address, rights));
        } else {
            TWINPATH_ASSIGN(engine_,
                            domain.engine().register_memory_at(wanted.memory, address, rights));
        }
        registration_ = wanted;
        domain_use_ = domain.use();
        pd = &domain;
        addr = wanted.memory.data();
        length = wanted.memory.size();
        lkey = to_underlying(engine_.description().local_key);
        rkey = to_underlying(engine_.description().remote_key);
        return {};
    }

    Registration registration_;
    Use domain_use_;
    verbs::MemoryRegion engine_;
};

class MemoryWindow final : public ibv_mw, public Object {
public:
    MemoryWindow(ProtectionDomain& domain, ibv_mw_type window_type, verbs::MemoryRegion engine)
        : ibv_mw{.context = domain.context,
                 .pd = &domain,
                 .rkey = to_underlying(engine.description().remote_key),
                 .type = window_type},
          Object(domain.owner()),
          domain_use_(domain.use()),
          engine_(std::move(engine)) {}

private:
    Use domain_use_;
    verbs::MemoryRegion engine_;
};

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
    ProtectionDomain& domain = ProtectionDomain::of(pd);
    return as_pointer(domain.process().call([&]() -> Result<ibv_mw*> {
        if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
            return invalid("a memory window is of type 1 or 2");
        }
        Result<verbs::MemoryRegion> window = domain.engine().allocate_window(
            type == IBV_MW_TYPE_1 ? verbs::WindowType::type1 : verbs::WindowType::type2);
        TWINPATH_TRY(window);
        return new MemoryWindow(domain, type, *std::move(window));
    }));
}

int dealloc_mw(ibv_mw* mw) {
    return as_number(static_cast<MemoryWindow*>(mw)->destroy());
}

// For type 1, whose key is ours to choose.
int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
    QueuePair& queue_pair = QueuePair::of(qp);
    return as_number(queue_pair.process().call([&]() -> Result<void> {
        ibv_send_wr work{
            .wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
        work.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
        TWINPATH_TRY(post_send_work(queue_pair, work));
        mw->rkey = work.bind_mw.rkey;
        return {};
    }));
}

}  // namespace

Result<ibv_pd*> ProtectionDomain::create(Context& owner) {
    auto engine = owner.engine().create_protection_domain(nullptr);
    TWINPATH_TRY(engine);
    return new ProtectionDomain(owner, *std::move(engine));
}

Flags<Access> rights_of(unsigned access_flags) {
    constexpr auto kNames = std::to_array<std::pair<unsigned, Access>>(
        {{IBV_ACCESS_LOCAL_WRITE, Access::local_write},
         {IBV_ACCESS_REMOTE_WRITE, Access::remote_write},
         {IBV_ACCESS_REMOTE_READ, Access::remote_read},
         {IBV_ACCESS_REMOTE_ATOMIC, Access::remote_atomic},
         {IBV_ACCESS_MW_BIND, Access::window_bind}});
    Flags<Access> rights;
    for (const auto& [flag, right] : kNames) {
        if ((access_flags & flag) != 0) {
            rights |= right;
        }
    }
    return rights;
}

Result<verbs::WindowBinding> binding_of(const ibv_mw& window, uint32_t key,
                                        const ibv_mw_bind_info& info) {
    constexpr uint32_t kConsumersByte = 0xff;
    if (info.mr == nullptr && info.length > 0) {
        return invalid("the binding names no region");
    }
    return verbs::WindowBinding{
        .key = verbs::RKey{(window.rkey & ~kConsumersByte) | (key & kConsumersByte)},
        .region = verbs::LKey{info.mr != nullptr ? info.mr->lkey : 0},
        .address = info.addr,
        .length = info.length,
        .access = rights_of(info.mw_access_flags),
        .is_zero_based = (info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0};
}

void offer_windows(verbs_context& operations) {
    operations.context.ops.alloc_mw = alloc_mw;
    operations.context.ops.dealloc_mw = dealloc_mw;
    operations.context.ops.bind_mw = bind_mw;
}

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    Context& owner = Context::of(context);
    return as_pointer(owner.process().call([&] { return ProtectionDomain::create(owner); }));
}

int ibv_dealloc_pd(ibv_pd* pd) {
    return as_number(ProtectionDomain::of(pd).destroy());
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
    const Bytes memory(static_cast<std::byte*>(addr), length);
    return as_pointer(MemoryRegion::create(ProtectionDomain::of(pd), {memory, iova, access}));
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
    const Bytes memory(static_cast<std::byte*>(addr), length);
    const int error = as_number(MemoryRegion::of(mr).change(flags, pd, memory, access));
    return error == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;
}

int ibv_dereg_mr(ibv_mr* mr) {
    return as_number(MemoryRegion::of(mr).destroy());
}

}  // extern "C"
}  // namespace twinpath::preload
