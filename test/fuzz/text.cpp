// What users write. What parses must print as text that parses to the same, and an error must be
// safe for a terminal.

#include "transport/io/text.hpp"

#include <sys/mman.h>

#include "hca_emu/link/link_fault.hpp"
#include "test/fuzz/fuzzer.hpp"
#include "tools/daemon/requests.hpp"
#include "tools/host/control_protocol.hpp"
#include "tools/host/socket_table.hpp"
#include "tools/lab/rig.hpp"
#include "tools/lab/scenario_files.hpp"
#include "tools/options/configuration.hpp"
#include "tools/stack/claimant.hpp"
#include "tools/stack/option_table.hpp"
#include "tools/stack/state_file.hpp"
#include "tools/target/fault.hpp"
#include "tools/target/host/lun_files.hpp"
#include "tools/target/host/lun_spec.hpp"
#include "tools/target/host/memory_bequest.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/files.hpp"
#include "transport/io/units.hpp"

namespace twinpath::fuzz {
namespace {

std::string_view as_text(ConstBytes input) {
    return {reinterpret_cast<const char*>(input.data()), input.size()};
}

std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> parts;
    while (!text.empty()) {
        parts.emplace_back(text.substr(0, text.find(separator)));
        text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
    }
    return parts;
}

Seeds seeds_of(std::initializer_list<std::string_view> texts) {
    Seeds seeds;
    for (const std::string_view text : texts) {
        seeds.push_back(join({text_bytes(text)}));
    }
    return seeds;
}

template <typename T>
bool accepts(const Result<T>& result) {
    if (!result) {
        check(!result.error().message.empty(), "an error has a message");
        for (const std::string& line : split(result.error().message, '\n')) {
            check(printable(line) == line, "an error is safe to print");
        }
    }
    return static_cast<bool>(result);
}

void check_faults(const std::vector<std::string>& words) {
    if (const auto fault = emu::parse_link_fault(words); accepts(fault)) {
        const auto again = emu::parse_link_fault(split(fault->to_string(), ' '));
        check(again && again->kind == fault->kind && again->direction == fault->direction,
              "a link fault prints as one");
    }
    if (const auto fault = target::parse_target_fault(words); accepts(fault)) {
        const auto again = target::parse_target_fault(split(describe(*fault), ' '));
        check(again && again->kind == fault->kind && again->lun == fault->lun &&
                  again->port == fault->port,
              "a target fault prints as one");
    }
}

void check_values(std::string_view text) {
    accepts(parse_size(text));
    accepts(stack::PathSpec::parse(text));
    accepts(target::LunSpec::parse(text, {}));
    accepts(stack::parse_target_id(text));
    accepts(stack::parse_disk_settings(text));
    static const stack::Options options = stack::all_options();
    const std::string& name = options[stable_hash(text_bytes(text)) % options.size()].name;
    accepts(stack::Settings().read(std::array{stack::OptionValue{name, std::string(text), name}}));
    if (const auto duration = parse_duration(text); accepts(duration)) {
        check(*duration >= 0s, "a duration is not negative");
    }
    if (const auto fraction = parse_percentage(text); accepts(fraction)) {
        check(*fraction >= 0 && *fraction <= 1, "a percentage is a fraction");
    }
    if (const auto endpoint = Endpoint::parse(text, 1); accepts(endpoint)) {
        const auto again = Endpoint::parse(endpoint->to_string(), 2);
        check(again && *again == *endpoint, "an endpoint survives printing");
    }
    if (const auto wwid = target::Wwid::parse(text); accepts(wwid)) {
        check(lower_case(text).ends_with(wwid->to_string()), "a WWID survives printing");
    }
    host::inode_in_unix_table(text, "a");
    check(host::sockets_in_udp_table(text, {IpAddress::from_v4(0x7f000001), 4791}).size() <=
              text.size(),
          "each owner has a line");
    if (const auto id = srp::PortId::parse(text); accepts(id)) {
        check(lower_case(text).ends_with(id->to_string()), "a port ID survives printing");
    }
}

void run_words(ConstBytes input) {
    const std::string_view text = as_text(input);
    check(printable(printable(text)) == printable(text), "printable text stays as it is");
    check_faults(split(text, ' '));
    check_values(text);
}

Seeds words_seeds() {
    return seeds_of({"delay 5ms jitter 1ms out for 2s", "loss 1.5% in", "bandwidth 100M/s",
                     "drop-large 2K", "flap 500ms", "alua standby after 1s lun 0 port 1 for 2s",
                     "slow 30ms", "hold-write", "2.5s", "1GiB", "10%", "[::1]:5555",
                     "127.0.0.1,127.0.0.2:5555,priority=1,weight=3,target-id=0123456789abcdef",
                     "0x0123456789abcdef0123456789abcdef",
                     "mem:1G,block-size=4096,read-only,allow=::1",
                     "disk.img,size=1M,wwid=360014050000000000000000000000001",
                     "360014050000000000000000000000001",
                     "1: 0100007F:12B7 00000000:0000 07 0:0 00:0 0 1000 0"});
}

std::string with_windows_line_ends(std::string_view text) {
    std::string changed = "\xef\xbb\xbf";
    for (const std::string& line : split(text, '\n')) {
        changed += line + "\r\n";
    }
    return changed;
}

void run_scenario(ConstBytes input) {
    const std::string_view text = as_text(input);
    Result<lab::Scenario> scenario = lab::parse_scenario(text, "file");
    if (!accepts(scenario)) {
        return check(scenario.error().message.starts_with("file:"), "an error names the file");
    }
    if (!text.starts_with('\xef') && text.find('\r') == std::string_view::npos) {
        const auto same = lab::parse_scenario(with_windows_line_ends(text), "file");
        check(
            same && same->steps.size() == scenario->steps.size() && same->title == scenario->title,
            "a byte order mark and CRLF make no difference");
    }
    accepts(lab::fit_to_rig(
        *scenario, {.hcas = 2, .has_target_control = true, .target_luns = 1, .target_ports = 2}));
}

Seeds scenario_seeds() {
    Seeds seeds;
    for (const lab::ShippedScenario& shipped : lab::shipped_scenarios()) {
        seeds.push_back(join({text_bytes(shipped.text)}));
    }
    return seeds;
}

void run_control(ConstBytes input) {
    const std::string_view text = as_text(input);
    if (const std::optional<host::Words> words = host::decode_request(text)) {
        check(!words->empty() && host::encode_request(*words) == text,
              "a request survives encoding");
        accepts(lab::parse_fault(std::span(*words).subspan(1)));
        if (const std::optional<daemon::Request> request = daemon::decode(*words)) {
            const std::optional<daemon::Request> again = daemon::decode(daemon::encode(*request));
            check(again && daemon::encode(*again) == daemon::encode(*request),
                  "a typed request survives encoding");
        }
    }
    if (const std::optional<tools::Parcel> parcel = tools::Parcel::decode(text)) {
        const std::optional<tools::Parcel> again = tools::Parcel::decode(parcel->encode());
        check(again && again->encode() == parcel->encode(), "a parcel survives encoding");
    }
    if (const auto reply = host::decode_reply(text)) {
        check(host::encode_reply(*reply) == text, "a reply survives encoding");
    }
}

Seeds control_seeds() {
    return seeds_of({host::encode_request({"status"}),
                     host::encode_request(daemon::encode(daemon::AddExport{{.mount_dir = "/m"}})),
                     host::encode_request(daemon::encode(daemon::RemoveExport{"1", true})),
                     tools::Parcel().set("name", "value").encode(),
                     host::encode_request({"fault", "hca0", "loss", "1%", "for", "2s"}),
                     host::encode_request({"fault", "target", "crash", "for", "2s"}),
                     host::encode_reply(std::string("{}")),
                     host::encode_reply(Error{Errc::invalid_argument, "wrong"}),
                     host::encode_reply(Error{Errc::rejected, "refused"})});
}

// As --print-config would print the file, for a command with every kind of option and section.
Result<std::string> reprint_configuration(std::string_view text) {
    static const cli::Command command{.name = "attach",
                                      .options = {{"path", "PATH..."},
                                                  {"disk-settings", "DISK..."},
                                                  {"lun", "LUN..."},
                                                  {"policy", "NAME"},
                                                  {"mount", "DIR"},
                                                  {"read-only", ""},
                                                  cli::config_option()},
                                      .ignored_in_config = {{"listen", "IP..."}}};
    const FileDescriptor file(memfd_create("configuration", 0));
    check(write(file.get(), text.data(), text.size()) == std::ssize(text), "the file is written");
    cli::Arguments arguments;
    TWINPATH_TRY(
        cli::read_configuration("/proc/self/fd/" + std::to_string(file.get()), command, arguments));
    return cli::configuration_text(command, arguments);
}

void run_config(ConstBytes input) {
    const Result<std::string> printed = reprint_configuration(as_text(input));
    // A value with characters that cannot be printed is changed on purpose.
    if (accepts(printed) && printed->find("\\x") == std::string::npos) {
        const Result<std::string> again = reprint_configuration(*printed);
        check(again && *again == *printed, "a printed configuration reads back the same");
    }
}

Seeds config_seeds() {
    using namespace std::string_view_literals;
    return seeds_of({"# a comment\npolicy = round-robin\nmount = \"/mnt/a #1\"\nread-only\n",
                     "[target one]\npath = 127.0.0.1,127.0.0.2\npriority = 1\nweight = 2\n",
                     "[disk 0]\npolicy = failover\nno_path_timeout = forever\nread-only = no\n",
                     "[disk 1]\nmount = /mnt/a b\nmount-options = noatime,discard\nshared\n",
                     "\xef\xbb\xbf[lun mem:1G]\r\nblock-size = 4096\r\n",
                     "\xff\xfem\0o\0u\0n\0t\0=\0x\0"sv});
}

void run_state(ConstBytes input) {
    const Result<mpio::OpenNexus> entry = stack::parse_state_file(as_text(input), "file");
    if (accepts(entry)) {
        const auto again = stack::parse_state_file(stack::state_file_text(*entry), "file");
        check(again && *again == *entry, "a state file reads back the same");
    }
    if (const auto claimant = stack::Claimant::parse(as_text(input))) {
        check(stack::Claimant::parse(claimant->text()) == claimant,
              "a claimant reads back the same");
    }
    if (const auto changes = target::parse_lun_changes(as_text(input)); accepts(changes)) {
        const auto again = target::parse_lun_changes(target::text_of(*changes));
        check(again && *again == *changes, "the changes of LUNs read back the same");
    }
    if (const auto image = target::parse_image_record(as_text(input)); accepts(image)) {
        const auto again = target::parse_image_record(target::text_of(*image));
        check(again && *again == *image, "the record of an image reads back the same");
    }
    if (const auto record = target::parse_reservation_record(as_text(input)); accepts(record)) {
        const auto again = target::parse_reservation_record(target::text_of(*record));
        check(again && *again == *record, "a record of reservations reads back the same");
    }
}

Seeds state_seeds() {
    const initiator::Login login{
        .nexus = {.initiator = {1, verbs::Guid{2}}},
        .epoch = srp::Epoch{6},
        .connections = {{IpAddress::from_v4(4), 5, 6, verbs::QpNumber{7}}}};
    const target::Wwid wwid = target::Wwid::derived_from({});
    const target::Registrant holder{login.nexus.initiator, IpAddress::from_v4(3)};
    const target::ReservationState state{
        {{holder, 0xa1}}, 1, scsi::ReservationType::write_exclusive, holder};
    return seeds_of(
        {target::text_of(target::ImageRecord{"/a/\xff", "/", 1, wwid, 4096, {{0, 512}}}),
         target::text_of(target::ReservationRecord{wwid, "/a", 1, state}),
         target::text_of(target::LunChanges{{{0, {"/a", 0, 512, true, wwid}}}, {{0, {}}}}),
         stack::Claimant{holder.target, {holder.target, 1}, holder.initiator}.text(),
         stack::state_file_text({login, {"36025450", "20011"}})});
}

// What another version of the target may leave of a memory LUN.
void run_memory(ConstBytes input) {
    FileDescriptor file(memfd_create("memory", MFD_CLOEXEC));
    check(write_all(file.get(), input), "the input fits in memory");
    if (const auto store = target::inherit_memory(std::move(file)); accepts(store)) {
        const Bytes contents = (*store)->contents();
        check(contents.size() == (*store)->size() && contents.size() < input.size() &&
                  std::ranges::equal(contents, input.first(contents.size())),
              "an inherited LUN has the start of its file");
    }
}

Seeds memory_seeds() {
    target::MemoryImage image = *(*target::open_memory_store(512, 1))->release_memory();
    const FileDescriptor file = *target::bequeath_memory(std::move(image), {});
    return seeds_of({*read_file("/proc/self/fd/" + std::to_string(file.get()), kMiB, "")});
}

}  // namespace

std::vector<Fuzzer> text_fuzzers() {
    return {{"control", run_control, control_seeds}, {"config", run_config, config_seeds},
            {"state", run_state, state_seeds},       {"memory", run_memory, memory_seeds},
            {"words", run_words, words_seeds},       {"scenario", run_scenario, scenario_seeds}};
}

}  // namespace twinpath::fuzz
