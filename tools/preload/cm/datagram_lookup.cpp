// The handshake of the UDP port space: one question and one answer, which names a queue pair.
#include "hca_emu/limits.hpp"
#include "tools/preload/cm/identifier.hpp"
#include "tools/preload/verbs/address_handle.hpp"

namespace twinpath::preload {
namespace {

using emu::cm::DatagramDirectory;
using emu::cm::LookupReply;
using emu::cm::LookupRequest;
using emu::cm::LookupStatus;

DatagramDirectory& directory_of(Identifier& id) {
    return id.place().device()->adapter().connections().datagram_directory();
}

class OwnLookup final : public Handshake {
public:
    OwnLookup(Identifier& id, ConstBytes private_data)
        : id_(id),
          lookup_(directory_of(id).look_up(id.place().local().port, id.place().remote(),
                                           private_data,
                                           std::bind_front(&OwnLookup::on_reply, this))) {}
    ~OwnLookup() override { directory_of(id_).cancel(lookup_); }

    Result<void> accept(const rdma_conn_param&) override { return reject({}); }
    Result<void> reject(ConstBytes) override { return invalid("the ID is not that of a request"); }

private:
    void on_reply(const std::optional<LookupReply>& reply) {
        if (!reply) {
            return id_.post({.event = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT});
        }
        if (reply->status == LookupStatus::no_listener && id_.try_once_more()) {
            return;
        }
        const rdma_ud_param found{.ah_attr = address_vector_to(id_.place().remote().address),
                                  .qp_num = reply->queue_pair.get(),
                                  .qkey = reply->queue_key.get()};
        const bool is_found = reply->status == LookupStatus::found;
        id_.post({.event = is_found ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE,
                  .status = to_underlying(reply->status),
                  .param = {.ud = found}},
                 reply->private_data);
    }

    Identifier& id_;
    uint32_t lookup_;
};

class PeersLookup final : public Handshake {
public:
    PeersLookup(Identifier& id, const DatagramDirectory::Inquiry& inquiry)
        : directory_(directory_of(id)), unanswered_(inquiry) {}
    ~PeersLookup() override {
        if (unanswered_) {
            directory_.answer(*unanswered_, {.status = LookupStatus::rejected});
        }
    }

    Result<void> accept(const rdma_conn_param& own) override {
        const Result<ConstBytes> private_data = private_data_of(own, UINT8_MAX);
        TWINPATH_TRY(private_data);
        return answer({.queue_pair = own.qp_num, .queue_key = RDMA_UDP_QKEY}, *private_data);
    }

    Result<void> reject(ConstBytes private_data) override {
        return answer({.status = LookupStatus::rejected}, private_data);
    }

private:
    Result<void> answer(LookupReply reply, ConstBytes private_data) {
        TWINPATH_TRY(emu::check_range("the size of the private data", private_data.size(), 0,
                                      reply.private_data.size()));
        if (!unanswered_) {
            return invalid("the request has been answered");
        }
        copy_bytes(private_data, reply.private_data);
        directory_.answer(*std::exchange(unanswered_, std::nullopt), reply);
        return {};
    }

    DatagramDirectory& directory_;
    std::optional<DatagramDirectory::Inquiry> unanswered_;
};

}  // namespace

Result<std::unique_ptr<Handshake>> request_lookup(Identifier& id, const rdma_conn_param& own) {
    const Result<ConstBytes> private_data =
        private_data_of(own, sizeof(LookupRequest::private_data));
    TWINPATH_TRY(private_data);
    return std::make_unique<OwnLookup>(id, *private_data);
}

std::unique_ptr<Handshake> hold_lookup(Identifier& id, Identifier& listener,
                                       const DatagramDirectory::Inquiry& inquiry,
                                       const LookupRequest& request) {
    id.post({.event = RDMA_CM_EVENT_CONNECT_REQUEST}, request.private_data, &listener);
    return std::make_unique<PeersLookup>(id, inquiry);
}

}  // namespace twinpath::preload
