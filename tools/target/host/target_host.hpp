#pragma once

#include "tools/host/event_history.hpp"
#include "tools/host/hca_set.hpp"
#include "tools/host/sliced_replies.hpp"
#include "tools/target/event_kinds.hpp"
#include "tools/target/host/admission.hpp"
#include "tools/target/host/inheritance.hpp"
#include "tools/target/host/lun_roster.hpp"
#include "tools/target/target.hpp"

namespace twinpath::target {

struct TargetHostOptions {
    host::HcaSetOptions hcas;
    std::vector<IpAddress> addresses;
    uint16_t service_port = srp::kDefaultServicePort;
    std::vector<LunSpec> luns;  // numbered
    bool is_read_only = false;  // for the LUNs that are added later
    LunStateOptions state;
    Admission admission;
    // A GUID of 0 is replaced by one that follows from the first address and the port.
    TargetOptions target;
};

// The whole target of one process: HCAs, stores and the SRP target.
class TargetHost : Pinned {
public:
    // With an inheritance, no LUN that fails keeps the others from being served.
    static Result<std::unique_ptr<TargetHost>> create(EventLoop& loop,
                                                      const TargetHostOptions& options,
                                                      std::optional<Inheritance> inheritance);
    // What can be told of a start while another process has the addresses and the images.
    static Result<void> check(const TargetHostOptions& options);

    void handle(const host::Words& words, const host::ControlServer::Reply& reply);
    // Fails if a LUN that the predecessor served is not served as it was.
    Result<void> outcome_of_take_over() const;

    // For Inheritance::images. Fails if a successor would not find an image as it is served.
    Result<std::map<uint32_t, FileDescriptor>> hold_images() const;

    // Ends all channels, and tells their initiators. Only one of the next two may follow.
    void disconnect();
    // Runs the loop until all that was written is durable.
    Result<void> flush();
    Inheritance bequeath();

    const host::EventHistory& events() const { return events_; }
    const host::HcaSet& hcas() const { return hcas_; }
    const Target& target() const { return *target_; }

private:
    TargetHost(EventLoop& loop, const TargetHostOptions& options)
        : loop_(loop),
          is_read_only_(options.is_read_only),
          admission_(options.admission),
          hcas_(loop, options.hcas),
          stores_(loop, events_, options.state),
          long_replies_(loop) {}

    Result<void> serve_roster(Inheritance* inheritance);
    Result<std::shared_ptr<BackingStore>> inherited_store(const LunSpec& lun,
                                                          FileDescriptor memory);
    Result<void> add_lun(uint32_t number, LunSpec lun, FileDescriptor inherited_memory = {});
    void note_not_taken_over(const std::string& problem);
    bool serves(uint32_t number) const { return served_.contains(number); }
    Result<std::string> carry_out(const host::Words& words);
    Result<void> handle_fault(std::span<const std::string> words);
    Result<void> handle_lun(std::span<const std::string> words);

    EventLoop& loop_;
    bool is_read_only_;
    Admission admission_;
    host::EventHistory events_{kEventKinds};
    host::HcaSet hcas_;
    LunStores stores_;
    std::optional<LunRoster> roster_;
    uint64_t instance_ = 0;
    uint64_t cache_incarnation_ = 0;
    std::string not_taken_over_;  // a line for each LUN
    std::map<uint32_t, std::shared_ptr<BackingStore>> served_;
    std::vector<std::shared_ptr<BackingStore>> unflushed_;  // with those of LUNs just removed
    std::unique_ptr<Target> target_;
    host::SlicedReplies long_replies_;
};

// What `twinpath status --json` prints. Scripts rely on the fields: add, and never rename.
host::Slicer status_slices(const TargetHost& host);

}  // namespace twinpath::target
