#pragma once

#include <list>

#include "tools/daemon/export.hpp"
#include "tools/daemon/wind_down.hpp"

namespace twinpath::daemon {

// Winds several disks down as one. A gentle removal takes nothing away until every disk has been
// written out, and a mount goes before the one that it lies in.
class Removal : Pinned {
public:
    struct Item {
        ServedDisk* disk = nullptr;
        Export* exported = nullptr;  // one of the two may be null
    };
    // Errc::in_use is a refusal. It may destroy the removal.
    using Completion = std::function<void(const Result<void>&)>;

    Removal(EventLoop& loop, const std::vector<Item>& items, bool force, bool disks_stay,
            Completion on_done);

    void hurry(const std::string& reason);
    bool is_forced() const { return stage_ == Stage::forcing; }
    bool includes(const Export& exported) const;
    // Once it has ended. After a refusal there are some only if a user came at the last moment.
    std::vector<Item> removed() const;

private:
    enum class Stage { checking, writing_out, resuming, releasing, forcing };

    struct Part {
        Part(Scheduler& scheduler, Item its_item, bool disk_stays);
        bool encloses(const Part& other) const;

        Item item;
        WindDown wind_down;
        bool has_begun = false;  // the present stage
        bool has_ended = false;
        bool is_removed = false;
    };

    void advance();
    bool may_begin(const Part& part) const;
    void begin(Part& part);
    void take_outcome(Part& part, const Result<void>& outcome);
    void enter(Stage stage);

    std::list<Part> parts_;
    Stage stage_;
    Result<void> outcome_;
    Completion on_done_;
    Timer timer_;
};

}  // namespace twinpath::daemon
