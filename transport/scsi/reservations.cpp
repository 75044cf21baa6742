#include "transport/scsi/reservations.hpp"

namespace twinpath::scsi {
namespace {

constexpr size_t kLengthOffset = 7;

srp::Cdb with_length(srp::Cdb cdb, uint16_t length) {
    store(std::as_writable_bytes(std::span(cdb)), kLengthOffset, Be16(length));
    return cdb;
}

std::optional<ConstBytes> body_of(ConstBytes data) {
    const auto header = load<ReportHeader>(data);
    if (!header || !fits_within(sizeof(*header), header->length.get(), data.size())) {
        return std::nullopt;
    }
    return data.subspan(sizeof(*header), header->length.get());
}

}  // namespace

srp::Cdb reserve_in(ReserveInAction action, uint16_t allocation) {
    return with_length({to_underlying(Opcode::persistent_reserve_in), to_underlying(action)},
                       allocation);
}

srp::Cdb reserve_out(ReserveOutAction action, std::optional<ReservationType> type) {
    return with_length({to_underlying(Opcode::persistent_reserve_out), to_underlying(action),
                        type ? to_underlying(*type) : uint8_t{0}},
                       sizeof(ReserveOutParameters));
}

bool parse_keys(ConstBytes data, ReservationStatus& status) {
    const std::optional<ConstBytes> list = body_of(data);
    if (!list) {
        return false;
    }
    status.generation = load<ReportHeader>(data)->generation.get();
    status.keys.clear();
    for (size_t offset = 0; const auto key = load<Be64>(*list, offset); offset += sizeof(Be64)) {
        status.keys.push_back(ReservationKey{key->get()});
    }
    return true;
}

bool parse_reservation(ConstBytes data, ReservationStatus& status) {
    const std::optional<ConstBytes> body = body_of(data);
    if (!body) {
        return false;
    }
    status.reservation.reset();
    if (const auto descriptor = load<ReservationDescriptor>(*body)) {
        status.reservation = {ReservationKey{descriptor->key.get()},
                              static_cast<ReservationType>(descriptor->scope_and_type & 0x0f)};
    }
    return body->empty() || status.reservation;
}

}  // namespace twinpath::scsi
