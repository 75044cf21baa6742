// Bytes called "Linux's" were captured between ib_srp and ib_srpt.

#include "test/support/pattern.hpp"
#include "test/support/results.hpp"
#include "transport/io/random.hpp"
#include "transport/srp/information_units.hpp"
#include "transport/srp/login.hpp"

namespace twinpath::srp {
namespace {

using test::Buffer;
using test::from_hex;

constexpr std::string_view kLinuxLoginRequest =
    "0000000000000000 0006 80 00 00002044 0000000000000000505400fffe770003"
    "505400fffe770002505400fffe770002 0044 000000000000";
constexpr std::string_view kLinuxLoginResponse =
    "c0000000 00000080 0000000000000000 00002054 00002044 0006 80"
    "00000000000000000000000000000000000000000000000000";
constexpr std::string_view kLinuxInquiry =
    "0200000000 01 0000 1800000000000000 00000000 0000000000000000 00000000"
    "12000000240000000000000000000000 ff46ad9953d36e00 0000033d 00000024";
constexpr std::string_view kLinuxShortResponse =
    "c1000000 00000001 1e00000000000000 0000 20 00 00000000 00000018 00000000 00000000";

constexpr std::string_view kIndirectWrite =
    "0200000000 20 0200 0000000000000007 00000000 0001000000000000 00000000"
    "8a000000000000000000000000000000 0000000000009000 00000009 00000020 00000300"
    "0000000000001000 00000001 00000100 0000000000002000 00000002 00000200";
constexpr std::string_view kImmediateWrite =
    "0200000000 30 0000 0000000000000007 00000000 0000000000000000 00000000"
    "8a000000000000000000000000000000 00000002 00000000000000000000000000000000 abcd";
constexpr std::string_view kAbort =
    "0100000000000000 0000000000000008 00000000 0002000000000000 0000 01 00"
    "0000000000000007 0000000000000000";
constexpr std::string_view kResponseWithCodeAndSense =
    "c1000000 ffffffff 0000000000000007 0000 03 02 00000000 00000000 00000002 00000004"
    "00000005 7000";
constexpr std::string_view kAsyncEvent =
    "82000000 00000003 0000000000000009 00000000 0001000000000000 00000002 00000000 7000";

template <typename Message>
Buffer encoded(const Message& message) {
    Buffer iu(256, std::byte{0xee});
    iu.resize(encode(message, iu));
    return iu;
}

Command command_in(const Buffer& iu) {
    return std::get<Command>(parse_initiator_iu(iu, kImmediateOffset).value());
}

template <typename Message>
Message from_target(const Buffer& iu) {
    return std::get<Message>(parse_target_iu(iu).value());
}

bool lies_in(ConstBytes part, ConstBytes whole) {
    return part.empty() || (part.data() >= whole.data() &&
                            part.data() + part.size() <= whole.data() + whole.size());
}

TEST(SrpLogin, MatchesLinuxsRequest) {
    const LoginRequest request{
        .nexus = {{0, verbs::Guid{0x505400fffe770003}},
                  test::must(PortId::parse("0x505400fffe770002505400FFFE770002"))},
        .max_initiator_iu = 8260,
        .immediate_offset = kImmediateOffset};
    EXPECT_EQ(encode(request), from_hex(kLinuxLoginRequest));
    const LoginRequest parsed = parse_login_request(from_hex(kLinuxLoginRequest)).value();
    EXPECT_EQ(parsed.nexus, request.nexus);
    EXPECT_EQ(parsed.immediate_offset, kImmediateOffset);
    EXPECT_FALSE(epoch_of(parsed.tag));
}

TEST(SrpLogin, ReadsLinuxsPaddedResponseAsHavingNoFencing) {
    Buffer padded = from_hex(kLinuxLoginResponse);
    padded.resize(196);
    LoginResponse response = parse_login_response(padded).value();
    EXPECT_EQ(response.request_limit, 128);
    EXPECT_EQ(response.max_initiator_iu, 8276);
    EXPECT_TRUE(response.immediate_data);
    EXPECT_FALSE(response.fencing);
    EXPECT_EQ(encode(response), from_hex(kLinuxLoginResponse));

    response.fencing = FencingSupport{42};
    EXPECT_EQ(parse_login_response(encode(response))->fencing->cache_incarnation, 42);
}

TEST(SrpLogin, RejectCarriesItsReasonAndTheLatestEpoch) {
    EXPECT_EQ(encode(LoginReject{5, LoginRejectReason::access_denied}),
              from_hex("c2000000 00010006 0000000000000005 0000000000000000 0006 000000000000"));
    EXPECT_EQ(parse_login_reject(encode(LoginReject{.latest_epoch = Epoch{6}}))->latest_epoch,
              Epoch{6});
}

TEST(SrpLogin, AFenceLiesBetweenOneChannelAndTheNext) {
    EXPECT_EQ(fence_epoch_after(Epoch{4}), Epoch{5});
    EXPECT_EQ(channel_epoch_after(Epoch{4}), Epoch{6});
    EXPECT_EQ(channel_epoch_after(Epoch{5}), Epoch{6});
    EXPECT_EQ(epoch_of(login_tag(Epoch{6})), Epoch{6});
}

TEST(SrpLogin, BadPortIdIsRefused) {
    for (const char* text : {"", "0x", "1234", "505400fffe770002505400fffe77000g"}) {
        EXPECT_TRUE(test::fails_with(PortId::parse(text), Errc::invalid_argument, "32 hex digits"));
    }
}

TEST(SrpMessages, ReadsLinuxsCommandAndResponse) {
    const Buffer iu = from_hex(kLinuxInquiry);
    const Command command = command_in(iu);
    EXPECT_EQ(command.tag, Tag{0x1800000000000000});
    EXPECT_EQ(command.cdb[0], 0x12);
    EXPECT_EQ(command.data.direction, DataDirection::from_target);
    EXPECT_EQ(command.data.length, 36);
    EXPECT_EQ(command.data.descriptors[0].start().key, verbs::RKey{0x33d});

    const auto response = from_target<Response>(from_hex(kLinuxShortResponse));
    EXPECT_EQ(response.credits, 1);
    EXPECT_EQ(response.residual.kind, Residual::Kind::underflow);
    EXPECT_EQ(response.residual.bytes, 24);
    EXPECT_EQ(encoded(response), from_hex(kLinuxShortResponse));
}

TEST(SrpMessages, IndirectAndImmediateCommands) {
    Buffer indirect = from_hex(kIndirectWrite);
    EXPECT_EQ(command_in(indirect).data.descriptors.size(), 2);
    EXPECT_EQ(command_in(indirect).data.length, 0x300);
    EXPECT_EQ(number_of(command_in(indirect).lun), 1);
    EXPECT_EQ(encoded(command_in(indirect)), indirect);
    indirect.back() = std::byte{1};
    EXPECT_TRUE(std::holds_alternative<MalformedCommand>(*parse_initiator_iu(indirect, {})));

    const Buffer immediate = from_hex(kImmediateWrite);
    EXPECT_TRUE(test::same_bytes(command_in(immediate).data.immediate, from_hex("abcd")));
    EXPECT_EQ(encoded(command_in(immediate)), immediate);
    EXPECT_TRUE(std::holds_alternative<MalformedCommand>(*parse_initiator_iu(immediate, {})));
}

TEST(SrpMessages, TaskManagementAndTheTargetsRequests) {
    EXPECT_EQ(encoded(TaskManagement{Tag{8}, lun_from_number(2), TaskFunction::abort_task, Tag{7}}),
              from_hex(kAbort));
    EXPECT_EQ(encoded(CreditRequest{Tag{9}, -2}), from_hex("81000000 fffffffe 0000000000000009"));
    EXPECT_EQ(encoded(CreditResponse{Tag{9}}), from_hex("41000000 00000000 0000000000000009"));
    EXPECT_EQ(encoded(AsyncEventResponse{Tag{9}}), from_hex("42000000 00000000 0000000000000009"));
    EXPECT_EQ(from_target<TargetLogout>(from_hex("80000000 00000004 0000000000000000")).reason, 4);

    const Buffer event = from_hex(kAsyncEvent);
    EXPECT_EQ(from_target<AsyncEventRequest>(event).lun, lun_from_number(1));
    EXPECT_EQ(encoded(from_target<AsyncEventRequest>(event)), event);
    const Buffer response = from_hex(kResponseWithCodeAndSense);
    EXPECT_EQ(from_target<Response>(response).code, ResponseCode::failed);
    EXPECT_EQ(from_target<Response>(response).credits, -1);
    EXPECT_EQ(encoded(from_target<Response>(response)), response);
}

TEST(SrpMessages, LunsAbove255UseFlatAddressing) {
    EXPECT_EQ(lun_from_number(255), Lun{0x00ff000000000000});
    EXPECT_EQ(lun_from_number(256), Lun{0x4100000000000000});
    EXPECT_EQ(number_of(Lun{0x4100000000000000}), 256);
    EXPECT_FALSE(number_of(Lun{0x0001000100000000}));
}

TEST(SrpMessages, NothingCutShortIsTakenForWhole) {
    for (const std::string_view hex : {kLinuxInquiry, kIndirectWrite, kImmediateWrite, kAbort,
                                       kLinuxShortResponse, kAsyncEvent, kLinuxLoginResponse}) {
        for (Buffer iu = from_hex(hex); !iu.empty();) {
            iu = Buffer(iu.begin(), iu.end() - 1);
            const auto message = parse_initiator_iu(iu, kImmediateOffset);
            EXPECT_TRUE(!message || std::holds_alternative<MalformedCommand>(*message));
            EXPECT_FALSE(parse_target_iu(iu) || parse_login_response(iu) || parse_login_reject(iu));
        }
    }
}

TEST(SrpMessages, DamagedMessagesNeverPointOutsideThemselves) {
    const std::array samples{from_hex(kIndirectWrite), from_hex(kImmediateWrite),
                             from_hex(kResponseWithCodeAndSense), from_hex(kAsyncEvent)};
    Random random(1);
    for (size_t round = 0; round < 20000; ++round) {
        Buffer iu = samples.at(round % samples.size());
        for (int i = 0; i < 3; ++i) {
            iu[random.below(iu.size())] = static_cast<std::byte>(random.next());
        }
        const auto request = parse_initiator_iu(iu, kImmediateOffset).value_or(InitiatorLogout{});
        if (const auto* command = std::get_if<Command>(&request)) {
            ASSERT_TRUE(lies_in(command->data.immediate, iu));
            ASSERT_TRUE(lies_in(std::as_bytes(command->data.descriptors), iu));
        }
        const TargetIu reply = parse_target_iu(iu).value_or(TargetLogout{});
        if (const auto* response = std::get_if<Response>(&reply)) {
            ASSERT_TRUE(lies_in(response->sense, iu));
        } else if (const auto* event = std::get_if<AsyncEventRequest>(&reply)) {
            ASSERT_TRUE(lies_in(event->sense, iu));
        }
    }
}

}  // namespace
}  // namespace twinpath::srp
