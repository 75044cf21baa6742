#pragma once

#include "tools/daemon/registry.hpp"

namespace twinpath::daemon {

// The exports that have been asked for and cannot begin yet: each waits for its disk to show, and
// for the mount that it lies in.
class Wishes : Pinned {
public:
    struct Wish {
        ExportSpec spec;  // one that is not wanted is only a search for its disk
        // As opposed to `export add`. It may find its export there already, from a predecessor.
        bool is_from_command = false;
        bool is_patient = false;  // it goes on waiting for a disk that is late
        // These may be null. All are called from the loop.
        std::function<void(ServedDisk&)> on_found;
        std::function<void(const Error&)> on_late;
        Registry::Completion on_done;
    };

    Wishes(const Export::Context& context, Registry& registry);

    void add(Wish wish);
    // Returns the key of the spec if there was a wish for the disk of that name.
    std::optional<std::string> withdraw(const std::string& disk);
    std::vector<ExportSpec> waiting() const;
    // While it is held, no export begins.
    void hold(bool is_held);
    // Answers those who wait, as the process ends.
    void cancel();

private:
    struct Entry {
        Wish wish;
        Instant searching_since;
        bool is_searching = true;
        bool is_late = false;
        bool has_warned = false;
        ServedDisk* disk = nullptr;
    };

    void advance();
    // These return whether the wish has ended.
    bool search(Entry& entry);
    bool fulfil(Entry& entry);
    bool give_way_to(const Export& other, Entry& entry);
    bool meet_with(const Export& existing, const Wish& wish);
    bool waits_for_enclosing_mount(Entry& entry);
    static void note_late(Entry& entry, const Error& error);

    Export::Context context_;
    Registry& registry_;
    std::list<Entry> entries_;
    bool is_held_ = false;
    Timer timer_;
};

}  // namespace twinpath::daemon
