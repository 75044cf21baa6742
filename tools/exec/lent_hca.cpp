#include "tools/exec/lent_hca.hpp"

#include <iterator>
#include <sstream>

#include "tools/exec/event_kinds.hpp"
#include "transport/io/epoll_backend.hpp"

namespace twinpath::exec {
namespace {

using Transfer = tools::Parcel::Transfer;

// A holder that is stopped, as by a debugger, carries out its orders when it runs again.
constexpr Duration kPatienceWithHolder = 2s;

std::vector<std::string> words_of(const std::string& text) {
    std::istringstream stream(text);
    return {std::istream_iterator<std::string>(stream), {}};
}

Result<std::string> status_of_unused_hca(size_t index, const IpAddress& address) {
    // Unlike an io_uring, epoll lets go of a socket the moment that it is closed.
    Result<std::unique_ptr<EpollBackend>> backend = EpollBackend::open();
    TWINPATH_TRY(backend);
    SystemLoop loop(*std::move(backend));
    host::HcaSet trial(loop, {});
    for (size_t lower = 0; lower < index; ++lower) {
        trial.reserve_name(host::HcaSet::name_of(lower));
    }
    TWINPATH_TRY(trial.start({&address, 1}));
    return host::status_json(trial);
}

}  // namespace

Result<std::unique_ptr<LentHca>> LentHca::create(EventLoop& loop, size_t index,
                                                 const IpAddress& address,
                                                 host::lending::Welcome terms, Hooks hooks,
                                                 events::Sink& events) {
    Result<FileDescriptor> listener = host::lending::listen_for(address);
    TWINPATH_TRY(listener);
    std::unique_ptr<LentHca> hca(new LentHca(loop, index, address, *std::move(listener), events));
    TWINPATH_ASSIGN(hca->status_json_, status_of_unused_hca(index, address));
    hca->terms_ = std::move(terms);
    hca->hooks_ = std::move(hooks);
    return hca;
}

LentHca::LentHca(EventLoop& loop, size_t index, const IpAddress& address, FileDescriptor listener,
                 events::Sink& events)
    : loop_(loop),
      name_(host::HcaSet::name_of(index)),
      address_(address),
      events_(events),
      order_deadline_(loop, [this] { close_orders_up_to(open_orders_.front().number); }),
      acceptor_(loop, std::move(listener), std::bind_front(&LentHca::admit, this)) {}

std::optional<pid_t> LentHca::holder() const {
    return holder_ ? std::optional(holder_->process) : std::nullopt;
}

void LentHca::admit(FileDescriptor socket) {
    const std::optional<pid_t> process = host::lending::own_peer_of(socket);
    if (!process) {
        return;
    }
    catch_up();
    if (holder_) {
        const host::lending::Welcome refusal{
            .refusal = fmt::format("{} at {} is open in process {}, and serves one process at a "
                                   "time; give each process an --address of its own",
                                   name_, address_.to_string(), holder_->process)};
        refusal.encode().send(socket.get());
        return;
    }
    holder_.emplace(*process, std::move(socket));
    hooks_.on_wanted([this] { lend(); });
}

void LentHca::lend() {
    host::lending::Welcome welcome = terms_;
    std::ranges::transform(standing_faults(), std::back_inserter(welcome.faults), words_of);
    welcome.encode().send(holder_->socket.get());
    holder_->notices.emplace(loop_, holder_->socket.get(), [this] { catch_up(); });
    events_.record(kHcaOpened, {},
                   fmt::format("{} is open in process {}", name_, holder_->process));
}

void LentHca::catch_up() {
    while (holder_ && holder_->notices) {
        tools::Parcel parcel;
        switch (parcel.receive(holder_->socket.get())) {
            case Transfer::done:
                take_notice(host::lending::Notice::decode(parcel));
                break;
            case Transfer::would_block:
                return;
            case Transfer::closed:
                holder_.reset();
                events_.record(kHcaClosed, {}, name_ + " is closed");
                close_orders_up_to(orders_given_);
        }
    }
}

void LentHca::take_notice(const host::lending::Notice& notice) {
    status_json_ = notice.status_json.value_or(status_json_);
    has_failed_ = notice.has_failed;
    bytes_moved_ += notice.activity.bytes;
    hooks_.on_activity(notice.activity);
    close_orders_up_to(notice.answered_order);
}

void LentHca::inject(const lab::Fault& fault, std::function<void()> done) {
    remember(fault);
    order(fault.words, std::move(done));
}

void LentHca::remember(const lab::Fault& fault) {
    if (fault.kind == lab::Fault::Kind::clear) {
        faults_.clear();
    }
    const Result<emu::LinkFault> parsed = emu::parse_link_fault(fault.words);
    if (!parsed || parsed->kind == emu::FaultKind::qp_error) {
        return;
    }
    std::erase_if(faults_, [&](const StandingFault& earlier) {
        return earlier.fault.kind == parsed->kind && earlier.fault.direction == parsed->direction;
    });
    faults_.push_back({*parsed, loop_.now()});
}

std::vector<std::string> LentHca::standing_faults() const {
    std::vector<std::string> texts;
    for (auto [fault, since] : faults_) {
        if (fault.duration) {
            fault.duration = std::chrono::floor<std::chrono::milliseconds>(*fault.duration -
                                                                           (loop_.now() - since));
        }
        if (fault.duration.value_or(Duration::max()) > Duration::zero()) {
            texts.push_back(fault.to_string());
        }
    }
    return texts;
}

void LentHca::order(std::vector<std::string> fault, std::function<void()> done) {
    if (!holder_ || !holder_->notices) {
        return done();
    }
    const host::lending::Order next{++orders_given_, std::move(fault)};
    if (next.encode().send(holder_->socket.get()) == Transfer::would_block) {
        log::warning("process {} takes no orders; if it is stopped, let it go on",
                     holder_->process);
    }
    open_orders_.push_back({next.number, loop_.now() + kPatienceWithHolder, std::move(done)});
    order_deadline_.arm_at(open_orders_.front().deadline);
}

void LentHca::close_orders_up_to(uint64_t number) {
    while (!open_orders_.empty() && open_orders_.front().number <= number) {
        const std::function<void()> done = std::move(open_orders_.front().done);
        open_orders_.pop_front();
        done();
    }
    if (open_orders_.empty()) {
        order_deadline_.cancel();
    } else {
        order_deadline_.arm_at(open_orders_.front().deadline);
    }
}

}  // namespace twinpath::exec
