#pragma once

#include <deque>

#include "tools/preload/process.hpp"
#include "tools/preload/returns.hpp"

namespace twinpath::preload {

// A descriptor that holds one token for each event, and so behaves as the kernel's do: the program
// may poll it or make it non-blocking, and a wait for it can be interrupted or cancelled.
class EventTokens {
public:
    static Result<EventTokens> create();

    int descriptor() const { return counter_.get(); }
    void add() const;
    // Never waits. If a reader has the token already, it will find no event and wait again.
    void withdraw() const;
    // Not in a turn. Sets errno if it returns false.
    bool await() const;

private:
    FileDescriptor counter_;
};

// Events on their way to the program. All but take() are for the thread that has the turn.
template <typename Event>
class EventQueue {
public:
    explicit EventQueue(EventTokens tokens) : tokens_(std::move(tokens)) {}

    int descriptor() const { return tokens_.descriptor(); }

    void push(Event event) {
        events_.push_back(std::move(event));
        tokens_.add();
    }

    template <typename Predicate>
    std::deque<Event> withdraw_if(const Predicate& matches) {
        std::deque<Event> withdrawn;
        for (Event& event : std::exchange(events_, {})) {
            const bool is_withdrawn = matches(event);
            (is_withdrawn ? withdrawn : events_).push_back(std::move(event));
            if (is_withdrawn) {
                tokens_.withdraw();
            }
        }
        return withdrawn;
    }

    // Waits for the next, and calls `deliver` with it in a turn. Returns 0, or -1 with errno.
    template <typename Deliver>
    int take(Process& process, const Deliver& deliver) {
        for (bool is_delivered = false; !is_delivered;) {
            // The child of a fork shares the descriptor, and must leave the tokens to its parent.
            if (!process.is_inherited() && !tokens_.await()) {
                return -1;
            }
            const Result<void> taken = process.call([&]() -> Result<void> {
                if (!events_.empty()) {
                    deliver(std::move(events_.front()));
                    events_.pop_front();
                    is_delivered = true;
                }
                return {};
            });
            if (!taken) {
                return as_minus_one(taken);
            }
        }
        return 0;
    }

private:
    EventTokens tokens_;
    std::deque<Event> events_;
};

// Events that the program has taken. What they name is not destroyed until it acknowledges them.
class TakenEvents {
public:
    void add() { ++count_; }
    // Not in a turn.
    void acknowledge(Process& process, unsigned count);
    void await_acknowledgements(Process& process) const {
        process.shared_loop().wait_until([this] { return count_ == 0; });
    }

private:
    uint64_t count_ = 0;
};

}  // namespace twinpath::preload
