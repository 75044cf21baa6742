#pragma once

#include "tools/preload/verbs/shared_receive_queue.hpp"
#include "tools/preload/verbs/work_builder.hpp"

namespace twinpath::preload {

// An ibv_qp is the first member of an ibv_qp_ex, so one class serves as both.
class QueuePair final : public ibv_qp_ex, public Object {
public:
    static QueuePair& of(ibv_qp_ex* qp) { return static_cast<QueuePair&>(*qp); }
    static QueuePair& of(ibv_qp* qp) { return of(reinterpret_cast<ibv_qp_ex*>(qp)); }
    // Raises the capabilities in `wanted` to those that it has.
    static Result<ibv_qp*> create(ibv_qp_init_attr_ex& wanted);

    verbs::QueuePair& engine() const { return *engine_; }
    bool signals_all() const { return signals_all_; }
    uint32_t queue_key() const { return attributes_.qkey; }
    // Null unless it was created for the extended interface.
    WorkBuilder* builder() { return builder_ ? &*builder_ : nullptr; }

    // Both in a turn. A change that is refused changes nothing.
    const ibv_qp_attr& query();
    Result<void> modify(const ibv_qp_attr& given, int mask);

private:
    QueuePair(ProtectionDomain& domain, const ibv_qp_init_attr_ex& wanted);

    void on_async_event(ibv_async_event& event) override { event.element.qp = &qp_base; }
    Result<void> enter_state(const ibv_qp_attr& next);
    Result<void> become_ready_to_receive(const ibv_qp_attr& next);

    std::vector<Use> parts_;
    bool signals_all_;
    ibv_qp_attr attributes_;
    std::optional<WorkBuilder> builder_;
    std::unique_ptr<verbs::QueuePair> engine_;
};

ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& plain, ibv_pd* domain);

// Both in a turn, and for one request alone.
Result<void> post_send_work(QueuePair& queue_pair, const ibv_send_wr& work);
// Whether it could be posted after `earlier` others.
Result<void> check_send_work(const QueuePair& queue_pair, const ibv_send_wr& work, size_t earlier);

}  // namespace twinpath::preload
