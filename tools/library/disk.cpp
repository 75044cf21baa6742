#include "twinpath/disk.hpp"

#include <deque>
#include <mutex>

#include "tools/stack/option_table.hpp"
#include "tools/stack/status_json.hpp"
#include "transport/io/text.hpp"

namespace twinpath {
namespace {

// The members that are text, and then `more`, which thus wins.
std::vector<stack::OptionValue> values_of(const DiskOptions& options) {
    std::vector<stack::OptionValue> values{{"provider", options.provider, "provider"},
                                           {"policy", options.policy, "policy"},
                                           {"fence", options.fence, "fence"}};
    for (const std::string& path : options.paths) {
        values.push_back({"path", path, "paths"});
    }
    for (const auto& [name, text] : options.more) {
        values.push_back({name, text, printable(name)});
    }
    return values;
}

Result<stack::Settings> settings_of(const DiskOptions& options) {
    if (options.path_timeout && *options.path_timeout < stack::kShortestPathTimeout) {
        return Error{Errc::invalid_argument, "the path timeout is too short; give " +
                                                 format_duration(stack::kShortestPathTimeout) +
                                                 " or more"};
    }
    stack::Settings settings{.initiator = {.state_directory = options.state_directory},
                             .connect_timeout = options.connect_timeout,
                             .disk = options.disk,
                             .log_level = log::Level::off};
    mpio::Options& multipath = settings.initiator.multipath;
    multipath.path_timeout = options.path_timeout;
    multipath.no_path_timeout = options.no_path_timeout;
    TWINPATH_TRY(settings.read(values_of(options)));
    multipath.read_only |= options.read_only;
    if (settings.initiator.paths.empty()) {
        return Error{Errc::invalid_argument, "there is no path; give one as [LOCAL_IP,]TARGET_IP"};
    }
    TWINPATH_TRY(settings.open_state_directory());
    return settings;
}

// The log is the process's, and cannot be replaced while another disk's thread writes to it.
void start_log(log::Level level) {
    static std::once_flag first_disk;
    std::call_once(first_disk, [level] {
        if (level != log::Level::off) {
            log::configure("twinpath", level);
        }
    });
}

// Hands the user's requests to a device, each in a carrier that the device can queue. Carriers are
// reused, so it allocates only when more are in flight than ever before.
class Carriers : Pinned {
public:
    void submit(Request& request, mpio::BlockDevice& device) {
        Carrier& carrier = idle_.empty() ? all_.emplace_back(idle_) : take_front(idle_);
        static_cast<mpio::RequestFields&>(carrier) = request;
        carrier.carried = &request;
        device.submit(carrier);
    }

private:
    struct Carrier final : mpio::Request {
        explicit Carrier(IntrusiveList<Carrier>& home) : idle(home) {}

        void on_complete(IoStatus status) override {
            carried->extents = extents;
            idle.push_front(*this);
            carried->on_complete(status);
        }

        IntrusiveList<Carrier>& idle;
        twinpath::Request* carried = nullptr;
    };

    IntrusiveList<Carrier> idle_;
    std::deque<Carrier> all_;
};

}  // namespace

struct Disk::Stack {
    Carriers carriers;  // outlive the disk
    std::unique_ptr<stack::InitiatorHost> host;
    mpio::Disk* disk = nullptr;
};

Result<std::unique_ptr<Disk>> Disk::open(EventLoop& loop, const DiskOptions& options) {
    const Result<stack::Settings> settings = settings_of(options);
    TWINPATH_TRY(settings);
    start_log(settings->log_level);
    auto stack = std::make_unique<Stack>();
    TWINPATH_ASSIGN(stack->host, stack::InitiatorHost::create(loop, settings->initiator));
    TWINPATH_ASSIGN(stack->disk,
                    stack->host->disks().wait_for({*settings->disk}, settings->connect_timeout,
                                                  [] { return false; }));
    return std::unique_ptr<Disk>(new Disk(std::move(stack)));
}

Disk::Disk(std::unique_ptr<Stack> stack) : stack_(std::move(stack)) {}

Disk::~Disk() {
    stack_->host->multipath().shut_down();
}

const std::string& Disk::wwid() const {
    return stack_->disk->wwid();
}

Geometry Disk::geometry() const {
    return stack_->disk->geometry();
}

void Disk::submit(Request& request) {
    stack_->carriers.submit(request, *stack_->disk);
}

LossCursor Disk::new_loss_cursor() const {
    return stack_->disk->new_loss_cursor();
}

std::string Disk::status_json() const {
    return stack::status_json(*stack_->host);
}

}  // namespace twinpath
