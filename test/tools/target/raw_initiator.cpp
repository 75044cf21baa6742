#include "test/tools/target/raw_initiator.hpp"

#include <fmt/core.h>

#include "hca_emu/hca.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::test {
namespace {

constexpr uint32_t kQueueDepth = 512;
constexpr size_t kReceiveSize = 128;
// The memory holds data, then receives, then a ring of messages to send.
constexpr size_t kReceivesOffset = 16 * kMiB;
constexpr size_t kSendsOffset = kReceivesOffset + kQueueDepth * kReceiveSize;
constexpr size_t kSendsSize = 4 * kMiB;

}  // namespace

SimHost::SimHost(Scheduler& scheduler, emu::SimNetwork& network, uint32_t number)
    : address(IpAddress::from_v4(0x0a000000 + number)) {
    auto faulty =
        std::make_unique<emu::FaultyLink>(scheduler, must(network.attach(address)), number);
    link = faulty.get();
    device = emu::create_hca(scheduler, std::move(faulty), {.seed = number});
}

RawChannel::RawChannel(SimHost& host, const Endpoint& target, ConstBytes login)
    : memory_(must(PageBuffer::allocate(kSendsOffset + kSendsSize))),
      context_(must(host.device->um_open_ca({}))),
      domain_(must(context_->create_protection_domain(nullptr))),
      region_(must(domain_->register_memory(
          memory_.bytes(),
          {verbs::Access::local_write, verbs::Access::remote_read, verbs::Access::remote_write}))),
      completions_(must(context_->create_completion_queue(
          {.capacity = 2 * kQueueDepth, .on_wake = [this](verbs::ConsumerContext) { poll(); }}))),
      queue_pair_(must(domain_->create_queue_pair({.send_completions = completions_.get(),
                                                   .receive_completions = completions_.get(),
                                                   .send_depth = kQueueDepth,
                                                   .receive_depth = kQueueDepth}))) {
    must(queue_pair_->move_to_init({}));
    for (uint32_t index = 0; index < kQueueDepth; ++index) {
        post_receive(index);
    }
    completions_->arm(verbs::WakeOn::any);
    // The depths that Linux's initiator offers.
    const verbs::ConnectionOptions connection{
        .private_data = login, .responder_resources = 4, .initiator_depth = 0};
    connection_ =
        must(context_->connect(*queue_pair_, {.remote = target, .connection = connection}, *this));
}

void RawChannel::on_established(ConstBytes private_data) {
    accepted = srp::parse_login_response(private_data);
    credits += accepted.value().request_limit;
}

void RawChannel::on_connect_failed(const verbs::ConnectFailure& failure) {
    rejected = srp::parse_login_reject(failure.private_data);
}

void RawChannel::post_receive(uint64_t index) {
    const auto segment = region_.local(kReceivesOffset + index * kReceiveSize, kReceiveSize);
    must(queue_pair_->post_receive({.id = index, .segments = {&segment, 1}}));
}

void RawChannel::poll() {
    completions_->arm(verbs::WakeOn::any);
    verbs::Completion completion;
    while (completions_->poll({&completion, 1}) > 0) {
        if (completion.status == verbs::WorkStatus::success &&
            completion.opcode == verbs::Opcode::receive) {
            const Bytes iu =
                memory(kReceivesOffset + completion.id * kReceiveSize, completion.length);
            take(srp::parse_target_iu(iu).value());
            post_receive(completion.id);
        }
    }
}

void RawChannel::take(const srp::TargetIu& iu) {
    if (const auto* response = std::get_if<srp::Response>(&iu)) {
        credits += response->credits;
        const Answer answer{response->scsi_status,
                            response->credits,
                            response->residual,
                            response->code,
                            scsi::parse_sense(response->sense),
                            Buffer(response->sense.begin(), response->sense.end())};
        EXPECT_TRUE(answers.emplace(response->tag, answer).second) << "answered twice";
    } else if (const auto* request = std::get_if<srp::CreditRequest>(&iu)) {
        credits += request->credits;
        ++credit_requests;
        send(srp::CreditResponse{request->tag});
    } else if (const auto* event = std::get_if<srp::AsyncEventRequest>(&iu)) {
        credits += event->credits;
        events.emplace_back(event->lun, scsi::parse_sense(event->sense).value());
        send(srp::AsyncEventResponse{event->tag});
    } else {
        was_logged_out = true;
    }
}

void RawChannel::send_bytes(ConstBytes iu) {
    if (send_offset_ + iu.size() > kSendsSize) {
        send_offset_ = 0;
    }
    const auto segment = region_.local(kSendsOffset + send_offset_, iu.size());
    send_offset_ += copy_bytes(iu, memory(kSendsOffset + send_offset_, iu.size()));
    must(queue_pair_->post_send({.segments = {&segment, 1}}));
}

Bytes RawChannel::memory(size_t offset, size_t length) const {
    return memory_.bytes().subspan(offset, length);
}

srp::Descriptor RawChannel::describe(size_t offset, size_t length) const {
    return srp::Descriptor::of(region_.remote(offset), length);
}

srp::Tag RawChannel::spend_credit() {
    --credits;
    return srp::Tag{next_tag_++};
}

srp::Tag RawChannel::command(std::string_view cdb, const srp::DataBuffer& data) {
    srp::Command command{.tag = spend_credit(), .lun = srp::lun_from_number(lun), .data = data};
    copy_bytes(from_hex(cdb), std::as_writable_bytes(std::span(command.cdb)));
    send(command);
    return command.tag;
}

srp::Tag RawChannel::direct(std::string_view cdb, srp::DataDirection direction, size_t offset,
                            size_t length) {
    const srp::Descriptor descriptor = describe(offset, length);
    return command(cdb, {.direction = direction,
                         .format = srp::DataFormat::direct,
                         .length = static_cast<uint32_t>(length),
                         .descriptors = {&descriptor, 1}});
}

srp::Tag RawChannel::read(size_t offset, size_t length) {
    return direct(transfer_cdb(scsi::Opcode::read_16, offset, length),
                  srp::DataDirection::from_target, offset, length);
}

srp::Tag RawChannel::write(size_t offset, const Buffer& data) {
    std::memcpy(memory(offset, data.size()).data(), data.data(), data.size());
    return direct(transfer_cdb(scsi::Opcode::write_16, offset, data.size()),
                  srp::DataDirection::to_target, offset, data.size());
}

srp::Tag RawChannel::manage(srp::TaskFunction function, srp::Tag managed) {
    const srp::Tag tag = spend_credit();
    send(srp::TaskManagement{tag, srp::lun_from_number(lun), function, managed});
    return tag;
}

bool RawChannel::is_good(srp::Tag tag) const {
    const auto answer = answers.find(tag);
    return answer != answers.end() && answer->second.status == 0 &&
           answer->second.code.value_or(srp::ResponseCode::done) == srp::ResponseCode::done;
}

SrpFixture::SrpFixture() {
    for (uint32_t path = 0; path < 2; ++path) {
        hosts.emplace_back(scheduler, network, 1 + path);
        ports.emplace_back(scheduler, network, 101 + path);
    }
}

void SrpFixture::start_target() {
    target = must(target::Target::create(scheduler, event_sink, options));
    must(target->add_lun(0, store));
    must(target->add_port(ports[0].device));
    must(target->add_port(ports[1].device, srp::kDefaultServicePort, second_port_limits));
}

srp::LoginRequest SrpFixture::login_for(uint64_t initiator, std::optional<uint64_t> epoch) {
    return {.tag = epoch ? srp::login_tag(srp::Epoch{*epoch}) : 0,
            .nexus = {{initiator, verbs::Guid{1}}, {to_underlying(kTargetGuid), kTargetGuid}},
            .max_initiator_iu = 8260,
            .immediate_offset = srp::kImmediateOffset};
}

RawChannel& SrpFixture::connect(ConstBytes login, size_t path) {
    if (!target) {
        start_target();
    }
    channels.emplace_back(hosts[path], Endpoint{ports[path].address, srp::kDefaultServicePort},
                          login);
    settle();
    return channels.back();
}

RawChannel& SrpFixture::connect(const srp::LoginRequest& login, size_t path) {
    return connect(srp::encode(login), path);
}

std::string transfer_cdb(scsi::Opcode opcode, size_t offset, size_t length) {
    return fmt::format("{:02x} 00 {:016x} {:08x}", to_underlying(opcode), offset / 512,
                       length / 512);
}

}  // namespace twinpath::test
